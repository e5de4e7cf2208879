// Package memcopy copies bytes with a choice of what that does to the cache.
package memcopy
