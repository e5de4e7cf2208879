#ifndef LOCKSTEP_HANDLERS_H
#define LOCKSTEP_HANDLERS_H

void lockstep_save_handlers(void);
void lockstep_restore_handlers(void);

#endif
