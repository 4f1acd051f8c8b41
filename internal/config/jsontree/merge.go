package jsontree

import "strings"

// Merge merges over into m. Mappings merge by key and lists by position. Any other value in over wins, even null. Afterwards
// the two share no memory.
func (m *Map) Merge(over *Map) {
	for key, value := range over.All() {
		m.Set(key, merge(m.Get(key), value))
	}
}

// Clone returns a deep copy.
func Clone(value Value) Value { return merge(nil, value) }

func merge(base, over Value) Value {
	switch over := over.(type) {
	case *Map:
		merged, _ := base.(*Map)
		if merged == nil || replaces(over, merged) {
			merged = &Map{}
		}
		merged.Merge(over)
		return merged
	case []Value:
		items, _ := base.([]Value)
		merged := make([]Value, max(len(items), len(over)))
		copy(merged, items)
		for i, item := range over {
			merged[i] = merge(merged[i], item)
		}
		return merged
	default:
		return over
	}
}

// replaces reports whether over is a CloudFormation function that base does not call, and so must replace base. A function
// must be the only key of its mapping, except for Fn::Transform and Fn::ForEach.
func replaces(over, base *Map) bool {
	if over.Len() != 1 {
		return false
	}
	name := over.keys[0]
	expands := name == "Fn::Transform" || strings.HasPrefix(name, "Fn::ForEach")
	// "Ref" with a mapping is a resource or an output of that name.
	isEntry := name == "Ref" && over.Map(name) != nil
	return IsFunction(name) && !expands && !isEntry && base.Get(name) == nil
}

// IsFunction reports whether key is the name of a CloudFormation function.
func IsFunction(key string) bool {
	return key == "Ref" || strings.HasPrefix(key, "Fn::")
}
