// Embeds Ruby and runs its argument. Naming rb_cObject gives this program the copy that is in use.
#include "ruby_api.h"

int main(int argc, char **argv)
{
	ruby_init();
	rb_define_module_under(rb_cObject, "Host");
	rb_eval_string(argv[argc - 1]);
	return 0;
}
