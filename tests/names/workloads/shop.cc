// Methods, templates, a private namespace and a lambda, some of them inlined.
namespace shop
{
volatile long sum;

namespace
{
struct Tax {
	__attribute__((always_inline)) static void add()
	{
		sum = sum * 3;
	}
};
} // namespace

template <typename Price> struct Cart {
	__attribute__((always_inline)) void scan()
	{
		sum = sum + sizeof(Price);
		Tax::add();
	}

	__attribute__((noinline)) void total(int items)
	{
		for (int i = 0; i < items; i++)
			scan();
	}
};

__attribute__((noinline)) void checkout(int items)
{
	auto pay = [](int coins) __attribute__((noinline))
	{
		for (int i = 0; i < coins; i++)
			Tax::add();
	};
	Cart<double>().total(items);
	pay(items);
}
} // namespace shop

int main(int argc, char **)
{
	shop::checkout(argc);
}
