package api

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
)

// access is what a route gives a confined key.
type access int

const (
	// denied is refused, whatever it names.
	denied access = iota
	// ownOnly works on the key's own MicroVM or save, and answers for another's as for one that does not exist.
	ownOnly
	// filtered works, and tells nothing of another's.
	filtered
)

// confinedAccess must have every route. A body's {microvm} and {image} are filled in as a path's are.
var confinedAccess = map[string]struct {
	access
	query, body string
}{
	"RunMicrovm":                  {access: ownOnly, body: `{"imageIdentifier": "{image}"}`},
	"GetMicrovm":                  {access: ownOnly},
	"SuspendMicrovm":              {access: ownOnly},
	"ResumeMicrovm":               {access: ownOnly},
	"TerminateMicrovm":            {access: ownOnly},
	"CreateMicrovmAuthToken":      {access: ownOnly, body: `{"expirationInMinutes": 1, "allowedPorts": [{"port": 80}]}`},
	"CreateMicrovmShellAuthToken": {access: ownOnly, body: `{"expirationInMinutes": 1}`},
	"GetMicrovmImage":             {access: ownOnly},
	"GetMicrovmImageVersion":      {access: ownOnly},
	"ListMicrovmImageVersions":    {access: ownOnly},
	"ListMicrovms":                {access: filtered},
	"ListMicrovmImages":           {access: filtered},

	"CreateMicrovmImage": {}, "UpdateMicrovmImage": {}, "DeleteMicrovmImage": {}, "UpdateMicrovmImageVersion": {}, "DeleteMicrovmImageVersion": {},
	"ListMicrovmImageBuilds": {}, "GetMicrovmImageBuild": {}, "ListManagedMicrovmImages": {}, "ListManagedMicrovmImageVersions": {},
	"ListTags": {}, "TagResource": {}, "UntagResource": {},
	"CreateNetworkConnector": {}, "GetNetworkConnector": {}, "ListNetworkConnectors": {}, "ListNetworkConnectorVersions": {},
	"UpdateNetworkConnector": {}, "DeleteNetworkConnector": {},
	"PlanDeployment": {}, "Deploy": {}, "CancelBuild": {},

	"LaunchMicrovm":   {access: ownOnly, body: `{"image": "{image}"}`},
	"DescribeMicrovm": {access: ownOnly},
	"ExtendMicrovm":   {access: ownOnly, body: `{"seconds": 60}`},
	"ForkMicrovm":     {access: ownOnly},
	"SaveMicrovm":     {access: ownOnly},
	"RemoveImage":     {access: ownOnly},
	"SearchMicrovms":  {access: filtered, query: "label=team%3Dred&all=true"},
	"ListImages":      {access: filtered},
	"GetUsage":        {access: filtered},
	"GetStage":        {access: filtered},
	"GetLogs":         {access: filtered},

	"Exec": {access: ownOnly}, "StartCommand": {access: ownOnly}, "ListCommands": {access: ownOnly}, "ReadCommand": {access: ownOnly},
	"SignalCommand": {access: ownOnly}, "WriteCommand": {access: ownOnly}, "ResizeCommand": {access: ownOnly},
	"GetFile": {access: ownOnly}, "PutFile": {access: ownOnly}, "RemoveFile": {access: ownOnly}, "MoveFile": {access: ownOnly},
	"StatFile": {access: ownOnly}, "ListDirectory": {access: ownOnly}, "MakeDirectory": {access: ownOnly}, "WatchDirectory": {access: ownOnly},
	"GetArchive": {access: ownOnly}, "PutArchive": {access: ownOnly},

	control.OpConnect:       {access: ownOnly},
	control.OpCreatePreview: {access: ownOnly, body: `{"port": 80}`},
	control.OpListPreviews:  {access: ownOnly},
	control.OpRevokePreview: {access: ownOnly},
}

func TestEveryRouteKeepsAConfinedKeyToItsOwn(t *testing.T) {
	s := &server{Options: Options{Control: newControl(true, t.Output())}}
	routes := s.routes()
	if len(routes) != len(confinedAccess) {
		t.Errorf("there are %d routes, and the table has %d", len(routes), len(confinedAccess))
	}
	for _, rt := range routes {
		t.Run(rt.Name, func(t *testing.T) {
			want, listed := confinedAccess[rt.Name]
			if !listed {
				t.Fatal("say in confinedAccess what it gives a confined key")
			}
			site := newTenantSite(t)
			acme, globex := site.tenant("acme"), site.tenant("globex")
			call := func(microVM, image string) reply {
				return site.call(acme.key, rt, want.query, want.body, microVM, image)
			}

			switch want.access {
			case denied:
				if got := call(acme.vm.ID, acme.save); got.error != "AccessDeniedException" {
					t.Errorf("it gave %+v", got)
				}
			case filtered:
				got := call("", site.image)
				if got.status != http.StatusOK || strings.Contains(got.body, globex.vm.ID) || strings.Contains(got.body, globex.save) || strings.Contains(got.body, "globex") {
					t.Errorf("it gave %+v", got)
				}
				if rt.Name != "GetUsage" && rt.Name != "GetStage" && !strings.Contains(got.body, acme.vm.ID) && !strings.Contains(got.body, acme.save) {
					t.Errorf("the key's own is missing from %+v", got)
				}
			case ownOnly:
				unknownID, unknownImage := "microvm-00000000-0000-0000-0000-000000000000", arn.Image(testRegion, "nonesuch")
				for _, other := range []struct{ microVM, unknown string }{{globex.vm.ID, unknownID}, {globex.vm.Name, "nonesuch"}} {
					got, missing := call(other.microVM, globex.save), call(other.unknown, unknownImage)
					got.body = strings.NewReplacer(arn.ImageName(globex.save), "nonesuch", other.microVM, other.unknown).Replace(got.body)
					if got != missing || got.status != http.StatusNotFound {
						t.Errorf("%s gave %+v, and one that does not exist %+v", other.microVM, got, missing)
					}
				}
				// The fake guest has no files or commands, so the key need only get as far as it.
				if got := call(acme.vm.ID, acme.save); got.status == http.StatusForbidden || got.error == "ResourceNotFoundException" {
					t.Errorf("its own gave %+v", got)
				}
			}
			if _, err := site.Catalog.Image(globex.save); err != nil || globex.vm.Status().State != engine.Running {
				t.Errorf("the other's MicroVM is %+v, and its save gave %v", globex.vm.Status(), err)
			}
		})
	}
}

const testRegion = "us-east-1"

// tenantSite is the API over a real engine and catalog, with fake guests and one image.
type tenantSite struct {
	Options
	t       *testing.T
	handler http.Handler
	image   string
}

func newTenantSite(t *testing.T) *tenantSite {
	lines := testkit.Must(logs.Open(t.Context(), filepath.Join(t.TempDir(), "logs.db")))(t)
	t.Cleanup(func() { lines.Close() })
	images, e := catalogtest.Open(t, testRegion, "app")
	keys, tokens := testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t), token.NewIssuer()
	options := Options{Catalog: images, Logs: lines, Keys: keys, Control: control.New(control.Options{
		Backend: control.Local(e), Catalog: images, Tokens: tokens, Keys: keys, Hosted: true, Previews: ingress.NewPreviews(ingress.PreviewOptions{Proxy: ingress.Proxy{Tokens: tokens}, Domain: "vm.test", Keys: keys}, nil),
	})}
	return &tenantSite{options, t, NewHandler(options), arn.Image(testRegion, "app")}
}

// tenant is a confined key with a MicroVM, a line of its output, and a save.
type tenant struct {
	key  auth.SecretKey
	vm   *engine.Handle
	save string
}

func (s *tenantSite) tenant(name string) tenant {
	t := s.t
	key := testkit.Must(s.Keys.CreateConfined(name, nil, auth.Quota{}))(t)
	call := &control.Call{Caller: auth.Caller{Key: key.Key}, Region: testRegion}
	vm := testkit.Must(s.Control.Launch(t.Context(), call, control.LaunchRequest{Image: s.image, Name: name + "-work", Labels: map[string]string{"team": "red"}}))(t)
	save := testkit.Must(s.Control.Save(t.Context(), call, vm.ID, "kept"))(t)
	writer := s.Logs.(*logs.Store).NewWriter(func(err error) { t.Error(err) })
	writer.Write(logs.Line{Source: s.image, Time: time.Now(), MicroVM: vm.ID, Stream: "stdout", Text: "from " + name})
	writer.Close()
	return tenant{key, vm, save.ARN}
}

type reply struct {
	status      int
	error, body string
}

var placeholder = regexp.MustCompile(`\{[\w.]+\}`)

func (s *tenantSite) call(key auth.SecretKey, rt route, query, body, microVM, image string) reply {
	fill := func(name string) string {
		switch name {
		case "{microvm}", "{microvmIdentifier}":
			return microVM
		case "{image}", "{imageIdentifier}":
			return image
		default:
			return "1"
		}
	}
	path := placeholder.ReplaceAllStringFunc(rt.Path, func(name string) string { return url.PathEscape(fill(name)) })
	body = placeholder.ReplaceAllStringFunc(body, fill)
	r, w := httptest.NewRequest(rt.Method, "http://api.test"+path+"?"+query, strings.NewReader(body)), httptest.NewRecorder()
	credentials := aws.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret}
	testkit.Check(s.t, v4.NewSigner().SignHTTP(s.t.Context(), credentials, r, sigv4.Hash([]byte(body)), sigv4.LambdaService, testRegion, time.Now()))
	s.handler.ServeHTTP(w, r)
	name, _, _ := strings.Cut(w.Header().Get("X-Amzn-Errortype"), ":")
	return reply{w.Code, name, w.Body.String()}
}
