//go:build linux

package examples

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

type cell struct {
	Code      string            `json:"code"`
	Context   string            `json:"context_id,omitempty"`
	Language  string            `json:"language,omitempty"`
	Variables map[string]string `json:"env_vars"`
}

type cellError struct{ Name, Value, Traceback string }

// execution is what a cell has reported so far. It fails the test on any line that an SDK would choke on.
type execution struct {
	in         *interpreter
	lines      *bufio.Reader
	disconnect func()

	count          int
	stdout, stderr string
	results        []map[string]any
	// text is the main result's.
	text string
	err  cellError
}

// start sends a cell with a chunked body, as the SDKs may.
func (in *interpreter) start(c cell) *execution {
	in.t.Helper()
	ctx, disconnect := context.WithCancel(in.t.Context())
	body := io.MultiReader(bytes.NewReader(testkit.Must(json.Marshal(c))(in.t)))
	response := in.send(ctx, "POST", "/execute", body) //nolint:bodyclose // send closes it
	if response.StatusCode != 200 {
		in.t.Fatalf("%+v gave %s: %s", c, response.Status, testkit.Must(io.ReadAll(response.Body))(in.t))
	}
	return &execution{in: in, lines: bufio.NewReader(response.Body), disconnect: disconnect}
}

// await reads up to the next event of that type.
func (e *execution) await(kind string) *execution {
	t := e.in.t
	t.Helper()
	for {
		line, err := e.lines.ReadBytes('\n')
		if err != nil {
			t.Fatalf("waiting for %s: %v, after %+v", kind, err, e)
		}
		var event struct {
			cellError
			Type, Text string
			Timestamp  time.Time
			Count      int  `json:"execution_count"`
			IsMain     bool `json:"is_main_result"`
		}
		if err := json.Unmarshal(line, &event); err != nil || strings.ContainsAny(string(line), "\u0085\u2028\u2029") {
			t.Fatalf("the line %q is not one line of JSON: %v", line, err)
		}
		if strings.HasPrefix(event.Type, "std") && event.Timestamp.IsZero() {
			t.Errorf("%s has no timestamp", line)
		}
		switch event.Type {
		case "number_of_executions":
			e.count = event.Count
		case "stdout":
			e.stdout += event.Text
		case "stderr":
			e.stderr += event.Text
		case "error":
			e.err = event.cellError
		case "result":
			var result map[string]any
			testkit.Check(t, json.Unmarshal(line, &result))
			e.results = append(e.results, result)
			if event.IsMain {
				e.text = event.Text
			}
		}
		if event.Type == kind {
			return e
		}
	}
}

func (e *execution) finish() *execution {
	e.in.t.Helper()
	e.await("end_of_execution")
	same(e.in.t, string(testkit.Must(io.ReadAll(e.lines))(e.in.t)), "")
	return e
}

// run runs a cell that must succeed.
func (in *interpreter) run(c cell) *execution {
	in.t.Helper()
	e := in.start(c).finish()
	if e.err.Name != "" {
		in.t.Fatalf("%s\nfailed: %s\n%s", c.Code, e.err.Traceback, e.stderr)
	}
	return e
}

// fail runs a cell that must end with an error of that name.
func (in *interpreter) fail(name string, c cell) *execution {
	in.t.Helper()
	e := in.start(c).finish()
	if e.err.Name != name || e.err.Traceback == "" {
		in.t.Fatalf("%s\ngave %+v, want a %s", c.Code, e, name)
	}
	return e
}

func python(code string) cell     { return cell{Code: code} }
func bash(code string) cell       { return cell{Code: code, Language: "bash"} }
func javascript(code string) cell { return cell{Code: code, Language: "js"} }
func typescript(code string) cell { return cell{Code: code, Language: "ts"} }

func (c codeContext) cell(code string) cell { return cell{Code: code, Context: c.ID} }

func (c cell) with(name, value string) cell {
	c.Variables = map[string]string{name: value}
	return c
}
