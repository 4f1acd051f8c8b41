package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
)

// MalformedError is input that cannot be read as the operation's shape at all.
type MalformedError struct {
	Message string
}

func (e *MalformedError) Error() string { return e.Message }

func malformed(format string, args ...any) *MalformedError {
	return &MalformedError{fmt.Sprintf(format, args...)}
}

// Violations are the constraints that an input breaks.
type Violations []string

// Error is in AWS's words.
func (v Violations) Error() string {
	if len(v) == 1 {
		return "1 validation error detected: " + v[0]
	}
	return fmt.Sprintf("%d validation errors detected: %s", len(v), strings.Join(v, "; "))
}

// document is JSON whose shape only the model knows.
type document = map[string]any

// Decode gathers a request's input from its path, query and body, checks it,
// and stores it in input, a struct whose JSON names are the model's. It fails
// with a [*MalformedError] or with [Violations].
func (o *Operation) Decode(r *http.Request, input any) error {
	members, err := readBody(r.Body)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	for _, m := range o.input.Members {
		switch m.Location {
		case "uri":
			members[m.Name] = r.PathValue(m.LocationName)
		case "querystring":
			members[m.Name] = fromQuery(o.shapes[m.Shape], query[m.LocationName])
		}
	}
	return o.decode(members, input)
}

// DecodeBody is Decode for an input that is all in its body.
func (o *Operation) DecodeBody(body io.Reader, input any) error {
	members, err := readBody(io.NopCloser(body))
	if err != nil {
		return err
	}
	return o.decode(members, input)
}

func (o *Operation) decode(members document, input any) error {
	c := checker{shapes: o.shapes}
	c.check(o.input, members, "")
	if c.malformed != nil {
		return c.malformed
	}
	if len(c.violations) > 0 {
		return c.violations
	}
	checked, err := json.Marshal(members)
	if err != nil {
		return err
	}
	return json.Unmarshal(checked, input)
}

func readBody(from io.ReadCloser) (document, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, from, wire.MaxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, malformed("The request body is larger than %d bytes", wire.MaxBodyBytes)
	}
	if err != nil {
		return nil, malformed("The request body could not be read: %v", err)
	}
	members := document{}
	if len(bytes.TrimSpace(body)) == 0 {
		return members, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !json.Valid(body) || decoder.Decode(&members) != nil || members == nil {
		return nil, malformed("The request body is not a JSON object")
	}
	return members, nil
}

func fromQuery(s *shape, values []string) any {
	switch {
	case len(values) == 0:
		return nil
	case s.Type == "list":
		list := make([]any, len(values))
		for i, value := range values {
			list[i] = value
		}
		return list
	case s.Type == "integer":
		return json.Number(values[0])
	default:
		return values[0]
	}
}
