/* Operations that hold other operations. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_AUGMENT_H
#define FEEDLINE_AUGMENT_H

#endif
