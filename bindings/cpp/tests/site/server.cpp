// Stands in for the original's fims_server, which needs a symbol of the original's library. With an
// argument it exits once it has started.
#include <unistd.h>

extern unsigned char *g_aesKey;

int main(int argc, char **) { return argc > 1 || g_aesKey != nullptr ? 0 : pause(); }
