/* The quota is neither exceeded nor refuses what fits. */
#ifndef YD_MIXED_QUOTA_H
#define YD_MIXED_QUOTA_H

#include <stddef.h>

/* The server has started, and so has counted the directory. */
void quota_reset(void);
/* Measures the partial files of copies. No operation may be under way. */
void quota_measure(void);
/* The server may be late to count what another program adds. */
void quota_note_local_change(void);
void quota_note_commit(size_t size);
/* So much more than the model's files may be in use from now on. */
void quota_note_extra(size_t size);

/* While operations overlap, these two check a lower and an upper bound of what is in use. */
void quota_check_admission(unsigned step);
/* @extra is what the operation needs beyond one copy of each file. */
void quota_check_refusal(unsigned step, size_t extra);

/* Fills the quota to the byte. No client may be connected. */
void quota_check_exactly(void);

#endif
