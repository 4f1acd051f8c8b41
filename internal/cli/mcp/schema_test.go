package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

// connect returns a client of a server that can launch nothing.
func connect(t *testing.T, options Options) *sdk.ClientSession {
	var transport sdk.IOTransport
	options.In, transport.Writer = io.Pipe()
	transport.Reader, options.Out = io.Pipe()
	options.Launch = func(context.Context) (*client.MicroVM, error) { return nil, errors.New("no engine") }
	go func() { _ = Serve(t.Context(), options) }()
	session := testkit.Must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &transport, nil))(t)
	t.Cleanup(func() { session.Close() })
	return session
}

func TestEverySchemaSuitsGeminiAndOpenAI(t *testing.T) {
	for _, tool := range testkit.Must(connect(t, Options{Dir: "/shared"}).ListTools(t.Context(), nil))(t).Tools {
		if !regexp.MustCompile(`^[a-z_]{1,64}$`).MatchString(tool.Name) || tool.Description == "" || len(tool.Description) > 1024 {
			t.Errorf("%s has a name or a description that is refused", tool.Name)
		}
		checkSchema(t, tool.Name, tool.InputSchema)
		if tool.OutputSchema != nil {
			checkSchema(t, tool.Name+"'s output", tool.OutputSchema)
		}
	}
}

func checkSchema(t *testing.T, at string, node any) {
	schema, _ := node.(map[string]any)
	for keyword := range schema {
		if !slices.Contains([]string{"type", "description", "properties", "required", "items"}, keyword) {
			t.Errorf("%s has the keyword %s", at, keyword)
		}
	}
	switch kind, _ := schema["type"].(string); kind {
	case "string", "integer", "number", "boolean":
	case "array":
		checkSchema(t, at+"[]", schema["items"])
	case "object":
		properties, _ := schema["properties"].(map[string]any)
		if len(properties) == 0 {
			t.Errorf("%s is an object with no properties", at)
		}
		for name, property := range properties {
			checkSchema(t, at+"."+name, property)
		}
	default:
		t.Errorf("%s has the type %v", at, schema["type"])
	}
}

func TestToolsThatCouldLoseWorkOrTouchTheHostAreOfferedOnlyIfAskedFor(t *testing.T) {
	for want, options := range map[string]Options{
		"checkpoint exec list_files preview_url read_file reset rollback view_image write_file": {},
		"copy_in copy_out exec list_files preview_url read_file view_image write_file":          {Name: "mine", Dir: "/shared"},
	} {
		names := map[string]bool{}
		for _, tool := range testkit.Must(connect(t, options).ListTools(t.Context(), nil))(t).Tools {
			names[tool.Name] = true
		}
		if got := strings.Join(slices.Sorted(maps.Keys(names)), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestArgumentsAreCheckedBeforeALaunch(t *testing.T) {
	session := connect(t, Options{})
	for arguments, want := range map[string]string{
		`{"command": "x", "env": ["A=b"], "args": null}`: "no engine",
		`{"command": "x", "env": {"A": "b"}}`:            "no engine",
		`{"command": "x", "env": ["A"]}`:                 "NAME=value",
		`{"command": "x", "timeout": 1}`:                 "timeout",
	} {
		result := testkit.Must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: "exec", Arguments: json.RawMessage(arguments)}))(t)
		testkit.Contains(t, result.Content[0].(*sdk.TextContent).Text, want)
	}
}
