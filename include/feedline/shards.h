/* WebDataset shards. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_SHARDS_H
#define FEEDLINE_SHARDS_H

#endif
