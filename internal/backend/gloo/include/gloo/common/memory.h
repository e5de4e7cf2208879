// Debian's libgloo-dev 0.0~git20220518 lacks this header, which its tcp/pair.h includes. A Pair
// holds a WeakNonOwningPtr, so the shim needs that type's size, and nothing else.
#pragma once

#if __has_include_next(<gloo/common/memory.h>)
#include_next <gloo/common/memory.h>
#else

#include <memory>

namespace gloo {

template <typename T> class NonOwningPtr;

template <typename T> class WeakNonOwningPtr {
	std::weak_ptr<T> target;
};

} // namespace gloo

#endif
