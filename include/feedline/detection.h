/* Detection and segmentation. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_DETECTION_H
#define FEEDLINE_DETECTION_H

/* As `first_label`: a label is its category's id. */
#define FL_COCO_IDS (-1)

typedef struct fl_coco_options {
    size_t size;
    bool masks;
    int32_t first_label;        /* 0 or 1 numbers the categories from there, in the order of ids */
    const char *const *classes; /* or label i is the category named classes[i] */
    size_t class_count;         /* or FL_OWN_CLASSES */
    fl_progress_fn progress;
    void *progress_user;
} fl_coco_options;
#define FL_COCO_OPTIONS_INIT                                                                       \
    { sizeof(fl_coco_options), false, FL_COCO_IDS, NULL, 0, NULL, NULL }

/* The images that a COCO file lists, by id, from the folder or prefix `images`. The fields are
 * "image" (the file's bytes), "boxes" (float32[N, 4]: left, top, right and bottom, in pixels),
 * "labels" and "iscrowd" (int64[N]), "image_id" (int64 or text), "orig_size" (int64[2]: height and
 * width), "keypoints" (float32[N, K, 3]) if the file has any and, on request, "masks" (uint8[N,
 * height, width]). Image operations move all these. A file of captions gives the list "captions"
 * and no boxes. fl_dataset_open() has more options, and opens "yolo" too. */
FL_API fl_status fl_dataset_coco(const char *images, const char *annotations,
                                 const fl_coco_options *options, fl_dataset **out, fl_error *err);

#define FL_SSD300_ANCHORS 8732

/* Writes the default boxes of MLPerf's SSD, in its order, as float[FL_SSD300_ANCHORS][4]: left,
 * top, right and bottom, as shares of the image's sides. */
FL_API void fl_ssd300_anchors(float *out);

#endif
