/* Sources of image files. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_FILES_H
#define FEEDLINE_FILES_H

/* With NULL `classes`, a validation or test set takes those of the training set beside it, and
 * doubtful names, such as "Cat" beside "cat", are errors. As `class_count`, this turns both off. */
#define FL_OWN_CLASSES ((size_t)-1)

typedef struct fl_folder_options {
    size_t size;
    const char *const *classes; /* label i is classes[i]; NULL takes the folders, sorted */
    size_t class_count;
    fl_progress_fn progress;
    void *progress_user;
    bool refresh; /* list a bucket anew: take no listing that is stored or under way */
} fl_folder_options;
#define FL_FOLDER_OPTIONS_INIT                                                                     \
    { sizeof(fl_folder_options), NULL, 0, NULL, NULL, false }

/* root/<class>/.../<image>, as the fields "image" (the file's bytes) and "label" (int64).
 * `root` is a path, or a URI in a bucket. */
FL_API fl_status fl_dataset_image_folder(const char *root, const fl_folder_options *options,
                                         fl_dataset **out, fl_error *err);

typedef struct fl_manifest_options {
    size_t size;
    const char *path_column;  /* or a template of columns, such as "images/{id:06d}.jpg" */
    const char *label_column; /* NULL for data without labels */
    const char *root;         /* what relative paths start from; NULL is the manifest's folder */
    const char *const *classes;
    size_t class_count;
    fl_progress_fn progress;
    void *progress_user;
    const char *mask_column; /* a second column of paths, for the field "mask"; or NULL */
    const char *encoding;    /* a name of iconv's; NULL is UTF-8 or UTF-16 */
    char decimal_mark; /* '.' or ',', where the other may part thousands; 0 goes by the file */
    /* With either of these, "label" is float32[classes]: */
    const char *label_delimiter;      /* between the several labels in a cell; or NULL */
    const char *const *label_columns; /* in place of `label_column`: one of 0 or 1 for each class */
    size_t label_column_count;
} fl_manifest_options;
#define FL_MANIFEST_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(fl_manifest_options), "path", "label", NULL, NULL, 0, NULL, NULL, NULL, NULL, 0,    \
            NULL, NULL, 0                                                                          \
    }

/* A CSV or TSV table, or a list of `path label` lines, as "image", "label" and its other columns.
 * The file, the root and the paths may be URIs. */
FL_API fl_status fl_dataset_manifest(const char *file, const fl_manifest_options *options,
                                     fl_dataset **out, fl_error *err);

#endif
