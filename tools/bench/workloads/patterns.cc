// Something for a C++ compiler to do.
#include <regex>
#include <string>

bool matches(const std::string &text, const std::string &pattern)
{
	return std::regex_search(text, std::regex(pattern));
}
