/* The ImageNet training recipe, with no Python:  train FOLDER
 *
 *   cc train.c $(pkg-config --cflags --libs feedline) -o train */
#include <feedline/feedline.h>
#include <stdio.h>

/* Each call returns a new dataset, so the one before it can go. */
static fl_status add_step(fl_dataset **data, const char *op, const fl_arg *args, size_t count,
                          fl_error *err) {
    fl_dataset *before = *data;
    fl_status status = fl_dataset_map(before, op, args, count, data, err);
    fl_dataset_release(before);
    return status;
}

static fl_status make_loader(const char *root, fl_loader **loader, fl_error *err) {
    const fl_arg crop[] = {FL_NUMBERS("size", 224)};
    const fl_arg colours[] = {FL_NUMBERS("mean", 0.485, 0.456, 0.406),
                              FL_NUMBERS("std", 0.229, 0.224, 0.225)};
    fl_dataset *folder = NULL, *samples = NULL, *batches = NULL;
    fl_status status = fl_dataset_image_folder(root, NULL, &folder, err);
    if (status == FL_OK)
        status = fl_dataset_shuffle(folder, &samples, err);
    if (status == FL_OK)
        status = add_step(&samples, "decode_image", NULL, 0, err);
    if (status == FL_OK)
        status = add_step(&samples, "random_resized_crop", crop, 1, err);
    if (status == FL_OK)
        status = add_step(&samples, "random_horizontal_flip", NULL, 0, err);
    if (status == FL_OK)
        status = add_step(&samples, "normalize", colours, 2, err);
    if (status == FL_OK)
        status = fl_dataset_batch(samples, 64, false, &batches, err);

    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.seed = 42;
    if (status == FL_OK)
        status = fl_loader_create(batches, &options, loader, err);
    fl_dataset_release(batches);
    fl_dataset_release(samples);
    fl_dataset_release(folder);
    return status;
}

static fl_status run_epoch(fl_loader *loader, fl_error *err) {
    long long epoch = fl_loader_epoch(loader), images = 0;
    double sum = 0;
    fl_batch *batch;
    fl_status status;
    while ((status = fl_loader_next(loader, &batch, err)) == FL_OK) {
        /* float32[N, 3, 224, 224]; a model would take it from here. */
        const fl_value *pixels = fl_batch_array(batch, "image");
        const float *values = pixels->data;
        size_t image_values = pixels->size_bytes / sizeof *values / (size_t)pixels->shape[0];
        for (int64_t i = 0; i < fl_batch_size(batch); i++, images++)
            sum += values[(size_t)i * image_values];
        fl_batch_release(batch);
    }
    if (status != FL_END)
        return status;
    printf("epoch %lld: %lld images, whose first values add up to %.3f\n", epoch, images, sum);
    return FL_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s FOLDER\n", argv[0]);
        return 2;
    }
    fl_error err;
    fl_loader *loader = NULL;
    fl_status status = make_loader(argv[1], &loader, &err);
    for (int epoch = 0; status == FL_OK && epoch < 2; epoch++)
        status = run_epoch(loader, &err);
    for (char notice[512]; fl_next_notice(notice, sizeof notice);)
        fprintf(stderr, "note: %s\n", notice);
    if (status != FL_OK)
        fprintf(stderr, "error: %s\n", err.message);
    fl_loader_destroy(loader);
    return status != FL_OK;
}
