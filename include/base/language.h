// What a frame's code was written in, as far as the outputs tell them apart.
#pragma once

enum usp_language {
	USP_LANGUAGE_NATIVE,
	USP_LANGUAGE_KERNEL,
	USP_LANGUAGE_JIT, // Code outside any file, named by a perf map or not at all.
	USP_LANGUAGE_PYTHON,
	USP_LANGUAGE_RUBY,
	USP_LANGUAGE_LUA,
	USP_LANGUAGE_BEAM, // Erlang and Elixir.
	USP_LANGUAGE_MARKER, // [truncated] and [unverified].
	USP_LANGUAGE_COUNT,
};
