package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxViolations keeps the answer to a huge bad request small.
const maxViolations = 100

// checker walks an input beside its shape. It removes the members that the
// shape does not have, so that nothing unchecked reaches an operation.
type checker struct {
	shapes     map[string]*shape
	violations Violations
	malformed  *MalformedError
}

func (c *checker) check(s *shape, value any, path string) {
	members, isDocument := value.(document)
	items, isList := value.([]any)
	text, isString := value.(string)
	_, isBool := value.(bool)
	number, _ := value.(json.Number)
	n, err := strconv.ParseInt(string(number), 10, 32)
	switch {
	case s.Type == "structure" && isDocument:
		c.checkStructure(s, members, path)
	case s.Type == "map" && isDocument:
		c.checkMap(s, members, path)
	case s.Type == "list" && isList:
		c.checkRange(s, items, path, "length", int64(len(items)))
		for i, item := range items {
			c.checkPresent(c.shapes[s.Member.Shape], item, fmt.Sprintf("%s.%d.member", path, i+1))
		}
	case s.Type == "string" && isString:
		c.checkString(s, text, path)
	case s.Type == "integer" && err == nil && strconv.FormatInt(n, 10) == string(number):
		c.checkRange(s, number, path, "value", n)
	case s.Type == "boolean" && isBool:
	case c.malformed != nil: // only the first is reported
	case s.Type == "structure" && len(s.Members) == 0:
		c.malformed = malformed("Expected null") // AWS's words
	default:
		c.malformed = malformed("The value at '%s' is not a valid %s", path, s.Type)
	}
}

func (c *checker) checkPresent(s *shape, value any, path string) {
	if value == nil {
		c.report("Value null at '%s' failed to satisfy constraint: Member must not be null", path)
		return
	}
	c.check(s, value, path)
}

func (c *checker) checkStructure(s *shape, value document, path string) {
	maps.DeleteFunc(value, func(name string, v any) bool {
		return v == nil || s.Members.index(name) < 0
	})
	if s.Union && len(value) != 1 {
		c.report("Value at '%s' failed to satisfy constraint: Union must have exactly one member set", path)
	}
	for _, m := range s.Members {
		if value[m.Name] != nil || slices.Contains(s.Required, m.Name) {
			// Paths are in camel case even where the members are not.
			c.checkPresent(c.shapes[m.Shape], value[m.Name], strings.TrimPrefix(path+"."+strings.ToLower(m.Name[:1])+m.Name[1:], "."))
		}
	}
}

func (c *checker) checkMap(s *shape, value document, path string) {
	c.checkRange(s, value, path, "length", int64(len(value)))
	for _, key := range slices.Sorted(maps.Keys(value)) {
		c.checkString(c.shapes[s.Key.Shape], key, path+".key")
		c.checkPresent(c.shapes[s.Value.Shape], value[key], path+"."+key)
	}
}

func (c *checker) checkString(s *shape, value, path string) {
	c.checkRange(s, value, path, "length", int64(utf8.RuneCountInString(value)))
	if s.Pattern != nil && !s.Pattern.compiled().MatchString(value) {
		c.violate(s, value, path, "satisfy regular expression pattern: "+s.Pattern.text)
	}
	if s.Enum != nil && !slices.Contains(s.Enum, value) {
		c.violate(s, value, path, "satisfy enum value set: ["+strings.Join(s.Enum, ", ")+"]")
	}
}

func (c *checker) checkRange(s *shape, value any, path, measure string, n int64) {
	if s.Min != nil && n < *s.Min {
		c.violate(s, value, path, fmt.Sprintf("have %s greater than or equal to %d", measure, *s.Min))
	}
	if s.Max != nil && n > *s.Max {
		c.violate(s, value, path, fmt.Sprintf("have %s less than or equal to %d", measure, *s.Max))
	}
}

// violate leaves out a value that is sensitive, or that is a map and so may hold one.
func (c *checker) violate(s *shape, value any, path, constraint string) {
	quoted := ""
	if !s.Sensitive && s.Type != "map" {
		quoted = "'" + show(value) + "' "
	}
	c.report("Value %sat '%s' failed to satisfy constraint: Member must %s", quoted, path, constraint)
}

func (c *checker) report(format string, args ...any) {
	if len(c.violations) < maxViolations {
		c.violations = append(c.violations, fmt.Sprintf(format, args...))
	}
}

func show(value any) string {
	var parts []string
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			parts = append(parts, show(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case document:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, key+"="+show(v[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	default:
		return fmt.Sprint(v)
	}
}
