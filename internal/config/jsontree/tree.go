// Package jsontree holds JSON whose shape only the user knows, such as raw
// CloudFormation. It keeps the order of keys and the spelling of numbers.
package jsontree

import (
	"iter"
	"slices"
)

// Value is nil, a string, a bool, a json.Number, a []Value or a *Map.
type Value = any

// Map is a mapping that keeps its keys in order. The zero value is empty, and
// a nil *Map can be read like an empty one.
type Map struct {
	keys   []string
	values map[string]Value
}

func (m *Map) Len() int {
	if m == nil {
		return 0
	}
	return len(m.keys)
}

// Get returns the value under key, or nil.
func (m *Map) Get(key string) Value {
	if m == nil {
		return nil
	}
	return m.values[key]
}

// Map returns the mapping under key, or nil if anything else is there.
func (m *Map) Map(key string) *Map {
	child, _ := m.Get(key).(*Map)
	return child
}

// Set puts value under key. A new key goes last.
func (m *Map) Set(key string, value Value) {
	if m.values == nil {
		m.values = map[string]Value{}
	}
	if _, known := m.values[key]; !known {
		m.keys = append(m.keys, key)
	}
	m.values[key] = value
}

// Delete removes key, if it is there.
func (m *Map) Delete(key string) {
	m.keys = slices.DeleteFunc(m.keys, func(k string) bool { return k == key })
	delete(m.values, key)
}

// DeleteNulls removes the keys whose value is nil. It does not go deeper.
func (m *Map) DeleteNulls() {
	if m == nil {
		return
	}
	m.keys = slices.DeleteFunc(m.keys, func(key string) bool {
		if m.values[key] != nil {
			return false
		}
		delete(m.values, key)
		return true
	})
}

// All yields the entries in order. The loop may Set a key that exists.
func (m *Map) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i := range m.Len() {
			if !yield(m.keys[i], m.values[m.keys[i]]) {
				return
			}
		}
	}
}
