/* Object storage. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_REMOTE_H
#define FEEDLINE_REMOTE_H

#endif
