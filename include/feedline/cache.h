/* The cache of remote data. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_CACHE_H
#define FEEDLINE_CACHE_H

#endif
