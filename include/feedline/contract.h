/* What a loader must deliver. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_CONTRACT_H
#define FEEDLINE_CONTRACT_H

#endif
