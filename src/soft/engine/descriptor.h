/* A link takes a descriptor, where an adapter's queue pair takes none. */
#ifndef YD_SOFT_ENGINE_DESCRIPTOR_H
#define YD_SOFT_ENGINE_DESCRIPTOR_H

/* Takes what socket() or its like has just returned. Gives the descriptor or a negative errno. */
int soft_descriptor_adopt(int fd);
/* Tells the user, if anyone listens, that there are none left. */
void soft_descriptor_shortage(void);

#endif
