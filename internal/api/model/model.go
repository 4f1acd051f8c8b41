// Package model reads AWS's own description of the API, and uses it to route
// requests, gather their input and check its shape.
//
// The JSON files are botocore 1.43.107's, unchanged. They are © Amazon.com, Inc. or
// its affiliates, under the licence in LICENSE-botocore.txt.
package model

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"
)

//go:embed *.service-2.json
var files embed.FS

// Operation is one call of the API.
type Operation struct {
	Name string
	// Method and Path are its route. Path has wildcards in the form of http.ServeMux.
	Method, Path string
	// Status is that of a success.
	Status int

	input  *shape
	shapes map[string]*shape
}

type service struct {
	Operations map[string]struct {
		HTTP struct {
			Method       string `json:"method"`
			RequestURI   string `json:"requestUri"`
			ResponseCode int    `json:"responseCode"`
		} `json:"http"`
		Input member `json:"input"`
	} `json:"operations"`
	Shapes map[string]*shape `json:"shapes"`
}

type shape struct {
	Type      string   `json:"type"`
	Members   members  `json:"members"`
	Required  []string `json:"required"`
	Union     bool     `json:"union"`
	Member    member   `json:"member"`
	Key       member   `json:"key"`
	Value     member   `json:"value"`
	Min       *int64   `json:"min"`
	Max       *int64   `json:"max"`
	Pattern   *pattern `json:"pattern"`
	Enum      []string `json:"enum"`
	Sensitive bool     `json:"sensitive"`
}

type member struct {
	Name  string `json:"-"`
	Shape string `json:"shape"`
	// Location is "uri" or "querystring", or empty for the body.
	Location     string `json:"location"`
	LocationName string `json:"locationName"`
}

// pattern must match a whole value. It is compiled when it is first needed.
type pattern struct {
	text     string
	compiled func() *regexp.Regexp
}

func (p *pattern) UnmarshalText(text []byte) error {
	p.text = string(text)
	p.compiled = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + p.text + `)$`) })
	return nil
}

// Operations returns every operation, by name.
var Operations = sync.OnceValue(func() map[string]*Operation {
	operations := map[string]*Operation{}
	names, _ := fs.Glob(files, "*")
	for _, name := range names {
		var s service
		data, _ := files.ReadFile(name)
		if err := json.Unmarshal(data, &s); err != nil {
			panic(fmt.Sprintf("the embedded model %s: %v", name, err))
		}
		for name, o := range s.Operations {
			operations[name] = &Operation{
				Name: name, Method: o.HTTP.Method, Path: o.HTTP.RequestURI, Status: o.HTTP.ResponseCode,
				input: s.Shapes[o.Input.Shape], shapes: s.Shapes,
			}
		}
	}
	addUnpublished(operations)
	return operations
})

// members keeps a structure's members in the model's order, so that violations always come in one order.
type members []member

func (m *members) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return err
		}
		next := member{Name: name.(string)}
		if err := decoder.Decode(&next); err != nil {
			return err
		}
		*m = append(*m, next)
	}
	return nil
}

// index is negative if there is no such member.
func (m members) index(name string) int {
	return slices.IndexFunc(m, func(candidate member) bool { return candidate.Name == name })
}
