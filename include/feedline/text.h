/* Token sources, and packing. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_TEXT_H
#define FEEDLINE_TEXT_H

#endif
