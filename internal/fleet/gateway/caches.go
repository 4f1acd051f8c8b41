package gateway

import (
	"sync"
	"time"
)

// recentEntries is about half of what a [recent] holds.
const recentEntries = 20_000

// recent is a cache that drops what has not been used for longest. It is ready for concurrent use as it is.
type recent[Key comparable, Value any] struct {
	mu           sync.Mutex
	young, older map[Key]Value
}

func (r *recent[Key, Value]) get(key Key) (value Value, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.getLocked(key)
}

// add returns the value that the key already has, if it has one.
func (r *recent[Key, Value]) add(key Key, value Value) Value {
	return r.getOrMake(key, func() Value { return value })
}

// getOrMake is add for a value that is made only if it is needed. Create must be quick, since the cache is locked.
func (r *recent[Key, Value]) getOrMake(key Key, create func() Value) Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier, found := r.getLocked(key); found {
		return earlier
	}
	value := create()
	r.putLocked(key, value)
	return value
}

// age drops what has not been used since the last call.
func (r *recent[Key, Value]) age() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.young, r.older = map[Key]Value{}, r.young
}

func (r *recent[Key, Value]) getLocked(key Key) (value Value, found bool) {
	if value, found = r.young[key]; found {
		return value, true
	}
	if value, found = r.older[key]; found {
		r.putLocked(key, value)
	}
	return value, found
}

func (r *recent[Key, Value]) putLocked(key Key, value Value) {
	if r.young == nil || len(r.young) >= recentEntries {
		r.young, r.older = map[Key]Value{}, r.young
	}
	r.young[key] = value
}

// freshFor returns a function that calls get, unless a call has ended within that time. Concurrent callers share one.
func freshFor[T any](age time.Duration, get func() (T, error)) func() (T, error) {
	var (
		mu    sync.Mutex
		at    time.Time
		value T
		err   error
	)
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(at) > age {
			value, err = get()
			at = time.Now()
		}
		return value, err
	}
}
