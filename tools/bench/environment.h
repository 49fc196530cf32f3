/* Libraries read their variables when they start, so each can be started with its own. */
#ifndef BENCH_ENVIRONMENT_H
#define BENCH_ENVIRONMENT_H

/* Sets a variable unless the user has. `name` must outlive the setting. */
void environment_default(const char *name, const char *value);

/* The same, even if the user has. */
void environment_override(const char *name, const char *value);

/* environment_restore takes back the settings made since the mark. */
int environment_mark(void);
void environment_restore(int mark);

#endif
