/* Detection sources. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_DETECTION_H
#define FEEDLINE_DETECTION_H

#endif
