package jsontree

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// From returns the tree of anything that encoding/json can encode.
func From(value any) (Value, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	return decode(decoder)
}

func decode(decoder *json.Decoder) (Value, error) {
	token, err := decoder.Token()
	if _, opens := token.(json.Delim); !opens {
		return token, err
	}
	items := []Value{} // of a mapping: keys and values in turn
	for decoder.More() {
		item, err := decode(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || token == json.Delim('[') {
		return items, err
	}
	mapping := &Map{}
	for i := 0; i < len(items); i += 2 {
		mapping.Set(items[i].(string), items[i+1])
	}
	return mapping, nil
}

// JSON returns value without any spaces.
func JSON(value Value) []byte {
	var out bytes.Buffer
	writeJSON(&out, value)
	return out.Bytes()
}

// IndentedJSON returns value for people to read, with a final newline.
func IndentedJSON(value Value) []byte {
	var out bytes.Buffer
	_ = json.Indent(&out, JSON(value), "", "  ") // what JSON returns is valid
	return append(out.Bytes(), '\n')
}

// MarshalJSON lets a Map be part of a struct.
func (m *Map) MarshalJSON() ([]byte, error) { return JSON(m), nil }

func writeJSON(out *bytes.Buffer, value Value) {
	separator := ""
	switch value := value.(type) {
	case *Map:
		out.WriteByte('{')
		for key, item := range value.All() {
			out.WriteString(separator)
			writeJSON(out, key)
			out.WriteByte(':')
			writeJSON(out, item)
			separator = ","
		}
		out.WriteByte('}')
	case []Value:
		out.WriteByte('[')
		for _, item := range value {
			out.WriteString(separator)
			writeJSON(out, item)
			separator = ","
		}
		out.WriteByte(']')
	default:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // a scalar always encodes
		out.Truncate(out.Len() - len("\n"))
	}
}

// YAML returns value as a document in block style.
func YAML(value Value) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(yamlNode(value)); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func yamlNode(value Value) *yaml.Node {
	switch value := value.(type) {
	case *Map:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for key, item := range value.All() {
			mapping.Content = append(mapping.Content, yamlNode(key), yamlNode(item))
		}
		return mapping
	case []Value:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			list.Content = append(list.Content, yamlNode(item))
		}
		return list
	case string:
		// With the tag, the encoder quotes text that would otherwise be read as another type.
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	}
}
