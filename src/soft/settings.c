#include "soft/settings.h"

struct soft_settings soft_settings = { .links = SOFT_LINK_SHM | SOFT_LINK_TCP };
