//go:build linux

package agents

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit"
)

// testOpenAPI must call every operation. For a new route, add one line.
func (s server) testOpenAPI(t *testing.T) {
	vm := s.launch(t, theApp)
	c := newContract(t, s.endpoint)
	c.values = map[string]string{"microvm": vm.ID, "image": vm.ImageARN, "service": "other", "stage": "dev"}

	c.call("Exec", "", `{"args": ["/tool", "report"], "stdin": "aGk=", "encoding": "base64", "env": {"COLOUR": "red"}, "workdir": "/", "user": "0", "timeoutSeconds": 60}`)
	c.callAs(wire.EventStream, http.StatusOK, "Exec", "", `{"args": ["/tool", "report"], "stdin": "hi"}`)
	var started wire.CommandStatus
	testkit.Check(t, json.Unmarshal([]byte(c.call("StartCommand", "", `{"args": ["/tool", "report"], "openStdin": true, "tty": {"columns": 80, "rows": 24}}`)), &started))
	c.values["command"] = started.ID
	c.call("ListCommands", "", "")
	c.call("WriteCommand", "close=false", "typed\n")
	c.call("ResizeCommand", "", `{"columns": 100, "rows": 30}`)
	c.call("SignalCommand", "", `{"signal": "TERM"}`)
	c.call("ReadCommand", "offset=0&follow=true&encoding=text", "")

	c.call("PutFile", "path=/work/note&mode=0600", "text")
	c.call("GetFile", "path=/work/note", "")
	c.call("StatFile", "path=/work/note", "")
	c.call("PutArchive", "path=/copy", c.call("GetArchive", "path=/work", ""))
	c.call("ListDirectory", "path=/copy", "")
	c.call("GetFile", "path=/work/note&offset=1&length=2", "")
	c.call("PutArchive", "path=/copy&top=work&delete=true&exclude=*.log&user=0", c.call("GetArchive", "path=/work&exclude=note", ""))
	c.call("MakeDirectory", "path=/made&mode=0700&user=0", "")
	c.call("MoveFile", "path=/copy&to=/made/copy", "")
	c.call("RemoveFile", "path=/made&recursive=true", "")
	c.call("MakeDirectory", "path=/watched", "")
	c.whenBegun = func() { testkit.Check(t, vm.Remove(t.Context(), "/watched")) } // which ends the stream
	c.call("WatchDirectory", "path=/watched&recursive=true&exclude=.git", "")

	s.callPortRoutes(c)

	var forks wire.Forks
	testkit.Check(t, json.Unmarshal([]byte(c.call("ForkMicrovm", "", `{"count": 1, "suspended": true, "runHookPayload": "x", "clientToken": "described"}`)), &forks))
	s.find(t, forks.MicroVMs[0].ID)
	c.call("SaveMicrovm", "", `{"imageName": "described"}`)
	c.call("ListImages", "", "")
	c.values["image"] = "described"
	c.call("RemoveImage", "version=1", "")
	c.values["image"] = vm.ImageARN

	var launched wire.Launched
	testkit.Check(t, json.Unmarshal([]byte(c.call("LaunchMicrovm", "", `{"image": "shop-app-dev", "name": "described", "reuse": true, "labels": {"user": "ada"},
		"env": {"COLOUR": "red"}, "egress": {"allow": []}, "runHookPayload": "x", "maximumDurationInSeconds": 600, "suspendAtDeadline": true,
		"keepAfterExitSeconds": 60, "idleSeconds": 60, "shell": true, "clientToken": "described"}`)), &launched))
	s.find(t, launched.ID)
	c.call("SearchMicrovms", "label=user%3Dada&image=shop-app-dev&all=true&maxResults=1", "")
	c.call("DescribeMicrovm", "", "")
	c.call("ExtendMicrovm", "", `{"seconds": 600}`)
	c.call("GetUsage", "", "")

	deployment := fmt.Sprintf(`{"sandbox": "app", "force": false, "additions": {}, "image": {"name": "other", "baseImageArn": %q,
		"buildRoleArn": "arn:aws:iam::000000000000:role/build", "codeArtifact": {"uri": "upload://empty"}}}`, arn.BaseImage("us-east-1"))
	c.call("PlanDeployment", "", deployment)
	c.call("Deploy", "", deployment)
	c.call("GetStage", "", "")
	c.call("GetLogs", "since=2020-01-01T00:00:00Z&after=0&microvmId=builds", "")
	c.values["image"], c.values["version"] = s.beginEndlessBuild(t), "1.0"
	c.call("CancelBuild", "", "")

	c.callAs("", http.StatusNotFound, "GetFile", "path=/nonesuch", "")
	c.callAs("", http.StatusBadRequest, "SaveMicrovm", "", `{"imageName": "shop-app-dev"}`)
	c.values["microvm"] = "microvm-nonesuch"
	c.callAs("", http.StatusNotFound, "ForkMicrovm", "", "")
	for name, o := range c.operations {
		if !o.called {
			t.Errorf("%s has not been tried", name)
		}
	}
}

// beginEndlessBuild deploys an app whose ready hook is on a port that it never listens on, and returns the image.
func (s server) beginEndlessBuild(t *testing.T) string {
	var body bytes.Buffer
	fmt.Fprintf(&body, `{"sandbox": "endless", "additions": {}, "image": {"name": "endless", "baseImageArn": %q,
		"buildRoleArn": "arn:aws:iam::000000000000:role/build", "codeArtifact": {"uri": "upload://endless"},
		"hooks": {"port": 1, "microvmImageHooks": {"ready": "ENABLED", "readyTimeoutInSeconds": 600}}}}`, arn.BaseImage("us-east-1"))
	archive := zip.NewWriter(&body)
	testkit.Check(t, errors.Join(archive.AddFS(os.DirFS(filepath.Join(s.Dir, "app"))), archive.Close()))
	testkit.App{T: t, Client: http.DefaultClient, URL: s.endpoint + wire.Prefix}.Must(http.MethodPost, "/services/endless/stages/dev/images", body.String())
	return arn.Image("us-east-1", "endless")
}

// contract makes calls as docs/openapi.yaml describes them, and checks both their ends against it.
type contract struct {
	*testing.T
	endpoint   string
	file       object
	schemas    *jsonschema.Compiler
	operations map[string]*operation
	// values fill in the paths.
	values map[string]string
	// whenBegun is called once, when the next reply's header has come.
	whenBegun func()
}

func (c *contract) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if begun := c.whenBegun; begun != nil {
		c.whenBegun = nil
		begun()
	}
	return response, err
}

type object = map[string]any

type operation struct {
	method, path string
	called       bool
}

func newContract(t *testing.T, endpoint string) *contract {
	c := &contract{T: t, endpoint: endpoint, schemas: jsonschema.NewCompiler(), operations: map[string]*operation{}}
	testkit.Check(t, yaml.Unmarshal(testkit.Must(os.ReadFile("../../docs/openapi.yaml"))(t), &c.file))
	closeSchemas(c.file, c.file)
	c.schemas.AssertFormat()
	testkit.Check(t, c.schemas.AddResource("urn:openapi", testkit.Must(jsonschema.UnmarshalJSON(bytes.NewReader(testkit.Must(json.Marshal(c.file))(t))))(t)))
	for path, methods := range c.file["paths"].(object) {
		for method, described := range methods.(object) {
			if described, ok := described.(object); ok {
				c.operations[described["operationId"].(string)] = &operation{method: method, path: path}
			}
		}
	}
	return c
}

// closeSchemas makes a member that the file does not describe an error. The file itself leaves room for new ones.
func closeSchemas(file object, node any) {
	schema, _ := node.(object)
	if properties, ok := schema["properties"].(object); ok {
		bases, _ := schema["allOf"].([]any)
		for _, base := range bases {
			_, found := follow(file, base.(object)["$ref"].(string))
			for name, property := range found["properties"].(object) {
				properties[name] = property
			}
			schema["required"] = append(schema["required"].([]any), found["required"].([]any)...)
		}
		delete(schema, "allOf")
		schema["additionalProperties"] = false
	}
	for _, child := range schema {
		closeSchemas(file, child)
	}
}

// follow goes down from a JSON pointer, through references, and returns where it ends. The object is nil if there is none.
func follow(file object, pointer string, keys ...string) (string, object) {
	node := file
	for _, key := range strings.Split(pointer, "/")[1:] {
		node, _ = node[strings.ReplaceAll(key, "~1", "/")].(object)
	}
	if target, ok := node["$ref"].(string); ok {
		return follow(file, target, keys...)
	}
	if len(keys) == 0 {
		return pointer, node
	}
	return follow(file, pointer+"/"+strings.ReplaceAll(keys[0], "/", "~1"), keys[1:]...)
}

func (c *contract) call(name, query, body string) string {
	c.Helper()
	return c.callAs("", http.StatusOK, name, query, body)
}

var wildcard = regexp.MustCompile(`\{\w+\}`)

func (c *contract) callAs(accept string, status int, name, query, body string) string {
	c.Helper()
	o := c.operations[name]
	o.called = o.called || status == http.StatusOK
	at, _ := follow(c.file, "#/paths", o.path, o.method)
	for parameter := range testkit.Must(url.ParseQuery(query))(c.T) {
		if !c.hasParameter(o, parameter) {
			c.Errorf("%s has no parameter %s", name, parameter)
		}
	}
	if body != "" {
		c.check(name+"'s request", body, at, "requestBody", "content", "application/json", "schema")
	}

	path := wildcard.ReplaceAllStringFunc(o.path, func(name string) string { return url.PathEscape(c.values[strings.Trim(name, "{}")]) })
	server := testkit.App{T: c.T, Client: &http.Client{Transport: c}, URL: c.endpoint + wire.Prefix, Header: http.Header{"Accept": {accept}}}
	response, reply := server.Do(strings.ToUpper(o.method), path+"?"+query, body)
	outcome, mediaType := "default", response.Header.Get("Content-Type")
	if response.StatusCode == http.StatusOK {
		outcome = "200"
	}
	at, content := follow(c.file, at, "responses", outcome, "content", mediaType)
	if response.StatusCode != status || content == nil || (accept != "" && mediaType != accept) {
		c.Fatalf("%s: %s, of type %q: %s", name, response.Status, mediaType, reply)
	}
	for line := range strings.Lines(strings.TrimSpace(reply)) {
		c.check(name+"'s reply", line, at, "schema")
	}
	return reply
}

func (c *contract) hasParameter(o *operation, name string) bool {
	_, item := follow(c.file, "#/paths", o.path)
	for _, owner := range []object{item, item[o.method].(object)} {
		parameters, _ := owner["parameters"].([]any)
		for _, parameter := range parameters {
			described := parameter.(object)
			if target, ok := described["$ref"].(string); ok {
				_, described = follow(c.file, target)
			}
			if described["name"] == name && described["in"] == "query" {
				return true
			}
		}
	}
	return false
}

// check does nothing where there is no schema, as for a file's content.
func (c *contract) check(what, text, pointer string, keys ...string) {
	c.Helper()
	if at, found := follow(c.file, pointer, keys...); found != nil {
		schema := testkit.Must(c.schemas.Compile("urn:openapi" + strings.NewReplacer("{", "%7B", "}", "%7D").Replace(at)))(c.T)
		if err := schema.Validate(testkit.Must(jsonschema.UnmarshalJSON(strings.NewReader(text)))(c.T)); err != nil {
			c.Errorf("%s: %v\n%s", what, err, text)
		}
	}
}
