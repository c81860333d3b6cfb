/* TFRecord, LMDB and line files. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_RECORDS_H
#define FEEDLINE_RECORDS_H

#endif
