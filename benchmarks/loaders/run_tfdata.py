"""tf.data, with the fused decode and crop in both recipes."""

import harness
import tensorflow as tf
from harness import CROP, MEAN, RESIZE, STD


def random_window(shape):
    begin, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        bounding_boxes=tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([begin[:2], size[:2]], 0)


def central_window(shape):
    """What is left of the photo by the resize and the centre crop."""
    side = tf.maximum(tf.minimum(shape[0], shape[1]) * CROP // RESIZE, 1)
    return tf.stack([(shape[0] - side) // 2, (shape[1] - side) // 2, side, side])


def batches(job):
    scale = tf.constant([[[1 / (255 * std) for std in STD]] * CROP])
    shift = tf.constant([[[-mean / std for mean, std in zip(MEAN, STD, strict=True)]] * CROP])

    def load(path, label):
        jpeg = tf.io.read_file(path)
        shape = tf.io.extract_jpeg_shape(jpeg)
        window = random_window(shape) if job.train else central_window(shape)
        image = tf.io.decode_and_crop_jpeg(jpeg, window, channels=3, dct_method="INTEGER_ACCURATE")
        if job.train:
            image = tf.image.random_flip_left_right(image)
        image = tf.image.resize(image, (CROP, CROP), antialias=bool(job.settings.antialias))
        # Whole rows broadcast much faster than three channels do.
        return image * scale + shift, label

    tf.random.set_seed(job.seed)
    data = tf.data.Dataset.from_tensor_slices(harness.list_photos(job.folder))
    if job.train:
        data = data.shuffle(len(data))
    data = data.repeat().map(load, num_parallel_calls=job.settings.calls, deterministic=False)
    data = data.batch(job.batch_size, drop_remainder=True).prefetch(job.settings.prefetch)
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = job.settings.threads
    yield from data.with_options(options).as_numpy_iterator()


if __name__ == "__main__":
    # Fixed values did a little better than AUTOTUNE, which is -1.
    cores = harness.core_count()
    job = harness.read_job(calls=cores, prefetch=2, threads=cores, antialias=1)
    harness.measure(job, batches(job), tf.__version__)
