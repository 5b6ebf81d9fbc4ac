#include <yonder/base.h>

int yd_version(void)
{
	return YD_VERSION;
}
