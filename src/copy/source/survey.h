/* A second walk, on its own thread, that adds up the sources' sizes for the progress bar. */
#ifndef YD_COPY_SOURCE_SURVEY_H
#define YD_COPY_SOURCE_SURVEY_H

#include "copy/source/walk.h"

struct yd_survey;

/* Walks what model does, and then sets *total. NULL if it cannot start, which harms no copy. */
struct yd_survey *yd_survey_start(const struct yd_walk *model, _Atomic uint64_t *total);
/* Accepts NULL. */
void yd_survey_stop(struct yd_survey *survey);

#endif
