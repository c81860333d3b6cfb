/* Uses the plug-in from C. Usage: main LIBRARY PCM_FILE */
#include <feedline/feedline.h>

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s LIBRARY PCM_FILE\n", argv[0]);
        return 2;
    }
    const fl_argument arguments[] = {{"path", FL_ARGUMENT_TEXTS, 1, &argv[2]},
                                     {"length", FL_ARGUMENT_INTEGERS, 1, &(int64_t){100}}};
    fl_dataset *clips = NULL, *louder = NULL;
    fl_sample *sample = NULL;
    fl_error err;
    fl_status status = fl_plugin_load(argv[1], &err);
    if (status == FL_OK)
        status = fl_dataset_open(&(fl_arguments){"pcm", arguments, 2}, NULL, NULL, &clips, &err);
    if (status == FL_OK)
        status = fl_dataset_map(clips, "random_gain", NULL, 0, &louder, &err);
    if (status == FL_OK)
        status = fl_dataset_get(louder, 0, &sample, &err);
    if (status == FL_OK)
        printf("%lld clips of %lld samples\n", (long long)fl_dataset_length(louder),
               (long long)fl_sample_get(sample, "signal")->shape[0]);
    else
        fprintf(stderr, "%s\n", err.message);
    fl_sample_release(sample);
    fl_dataset_release(louder);
    fl_dataset_release(clips);
    return status != FL_OK;
}
