package e2b

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
)

// rig is a Server over a real engine and catalog, with fake guests that listen on 8080, and the images "base" and "other".
type rig struct {
	*Server
	t      *testing.T
	log    *strings.Builder
	admin  string
	guests *fake.Runtime
	engine *engine.Engine
}

func run(t *testing.T, test func(*rig), changes ...func(*Options)) {
	synctest.Test(t, func(t *testing.T) {
		guests := &fake.Runtime{}
		images, e := catalogtest.OpenOn(t, guests, "us-east-1", "base", "other")
		log, tokens, keys := &strings.Builder{}, token.NewIssuer(), testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t)
		options := Options{
			Control: control.New(control.Options{
				Backend: control.Local(e), Catalog: images, Tokens: tokens, Log: slog.New(slog.NewTextHandler(log, nil)), Keys: keys, Hosted: true,
				CheckEgress: func(image, own rules.Rules) error { _, err := image.Narrow(own); return err },
			}),
			Proxy: ingress.Proxy{Tokens: tokens, Answered: func(*engine.Handle, int, *http.Request) {}}, Region: "eu-west-1", Domain: "example.test", Keys: keys,
		}
		for _, change := range changes {
			change(&options)
		}
		test(&rig{New(options), t, log, testkit.Must(keys.Create("admin", nil))(t).E2BKey(), guests, e})
	})
}

type answer struct {
	status int
	body   string
	header http.Header
}

// do sends a line such as "GET /path" from the loopback. Headers are names and values in turn, and Host and From set the request's own.
func (r *rig) do(line, body string, headers ...string) answer {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequestWithContext(r.t.Context(), method, path, strings.NewReader(body))
	request.Header.Set(keyHeader, r.admin)
	request.Header.Set("Content-Type", unaryType)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host, request.RemoteAddr = cmp.Or(request.Header.Get("Host"), "localhost:9100"), cmp.Or(request.Header.Get("From"), "127.0.0.1:1")
	if request.Header.Get("Scheme") == "https" {
		request.TLS = &tls.ConnectionState{}
	}
	recorder := httptest.NewRecorder()
	others := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	r.AroundHosts(r.Around(others)).ServeHTTP(recorder, request)
	return answer{recorder.Code, recorder.Body.String(), recorder.Header()}
}

// want also checks that an error has E2B's form.
func (r *rig) want(got answer, status int, parts ...string) {
	r.t.Helper()
	var refusal apiError
	if got.status != status || status >= 400 && status != http.StatusTeapot && (json.Unmarshal([]byte(got.body), &refusal) != nil || refusal.Code != status) {
		r.t.Errorf("got %d %s, and want %d", got.status, got.body, status)
	}
	testkit.Contains(r.t, got.body, parts...)
}

func (r *rig) launch(fields string, headers ...string) (made sandbox) {
	r.t.Helper()
	got := r.do("POST /v2/sandboxes", `{"templateID": "base"`+fields+`}`, headers...)
	r.want(got, http.StatusCreated)
	testkit.Check(r.t, json.Unmarshal([]byte(got.body), &made))
	return made
}

func TestEveryRouteOfTheAPINeedsAKeyThatSeesItsSandbox(t *testing.T) {
	run(t, func(r *rig) {
		id := r.launch(`, "timeout": 7200`).SandboxID
		strangers := []string{
			testkit.Must(r.Keys.CreateConfined("tenant", nil, auth.Quota{}))(t).E2BKey(), testkit.Must(r.Keys.Create("limited", []string{"other"}))(t).E2BKey(),
		}
		for _, rt := range r.apiRoutes() {
			line := strings.NewReplacer("{id}", id, "{", "", "}", "").Replace(rt.pattern)
			if rt.authenticate != nil {
				continue
			} else if line[0] == '/' {
				line = "GET " + line
			}
			time.Sleep(time.Minute) // so that the failures are not throttled
			r.want(r.do(line, "{}", keyHeader, r.admin[:len(r.admin)-2]+"zz"), http.StatusUnauthorized)
			for _, key := range strangers {
				got := r.do(line, `{"timeout": 1}`, keyHeader, key)
				if strings.Contains(rt.pattern, "/sandboxes/{id}") {
					r.want(got, http.StatusNotFound)
				} else if got.status < 400 && strings.Contains(got.body, id) {
					t.Errorf("%s showed %s", line, got.body)
				}
			}
		}
		r.want(r.do("GET /sandboxes/"+id, ""), http.StatusOK, `"state":"running"`)
		r.want(r.do("POST /sandboxes", `{"templateID": "base"}`, keyHeader, strangers[1]), http.StatusNotFound)
	})
}

func TestNoRouteOfEnvdTakesAnIDOrAnotherToken(t *testing.T) {
	run(t, func(r *rig) {
		own, another := r.launch(""), r.launch("")
		for _, rt := range r.envdRoutes() {
			time.Sleep(time.Minute / 10)
			line := rt.pattern
			if line == "OPTIONS /files" {
				r.want(r.do(line, "", "Origin", "https://app.example"), http.StatusNoContent)
				continue
			} else if line == "/" {
				line = "GET /envs"
			}
			for _, token := range []string{"", another.EnvdAccessToken, own.TrafficAccessToken, r.admin} {
				r.want(r.do(line, "{}", idHeader, own.SandboxID, accessToken.header, token), http.StatusUnauthorized)
				r.want(r.do(line, "{}", "Host", "49983-"+own.SandboxID+".example.test", accessToken.header, token), http.StatusUnauthorized)
			}
			r.want(r.do(line, "{}", idHeader, "unknown", accessToken.header, own.EnvdAccessToken), http.StatusBadGateway, "was not found")
		}
		health := func() answer {
			return r.do("GET /health", "", idHeader, own.SandboxID, accessToken.header, own.EnvdAccessToken)
		}
		r.want(health(), http.StatusNoContent)
		testkit.Must(r.Keys.Rotate("admin"))(t)
		r.want(health(), http.StatusUnauthorized)
		r.want(r.do("GET /v2/sandboxes", ""), http.StatusUnauthorized)
	}, func(o *Options) { o.PublicPorts = true })
}

func TestPortsArePublicOnlyIfTheOperatorSaysSo(t *testing.T) {
	run(t, func(r *rig) {
		get := func(made sandbox, port int, headers ...string) answer {
			return r.do("GET /", "", append(headers, "Host", fmt.Sprint(port, "-", made.SandboxID, ".", made.Domain))...)
		}
		before := r.launch(`, "network": {"allowPublicTraffic": true}`)
		r.want(get(before, 8080), http.StatusForbidden, "--e2b-public-ports")
		r.want(get(before, 8080, trafficToken.header, before.TrafficAccessToken), http.StatusOK)

		r.PublicPorts = true
		public := r.launch("")
		notE2Bs := testkit.Must(r.Control.Launch(r.t.Context(), &control.Call{Region: "us-east-1", ByName: true}, control.LaunchRequest{Image: "base"}))(t)
		r.want(get(public, 8080), http.StatusOK)
		r.want(get(public, 8081), http.StatusBadGateway, "port is not open")
		r.want(get(public, 99999), http.StatusBadRequest)
		r.want(get(public, interpreterPort), http.StatusForbidden)
		r.want(r.do("POST /execute", "", idHeader, public.SandboxID, portHeader, "049999"), http.StatusForbidden)
		r.want(get(before, 8080), http.StatusForbidden)
		r.want(get(sandbox{SandboxID: notE2Bs.ID, Domain: public.Domain}, 8080), http.StatusForbidden)
		forked := testkit.Must(r.Control.Fork(r.t.Context(), &control.Call{AnyRegion: true}, public.SandboxID, control.ForkRequest{Count: 1}))(t)[0]
		r.want(get(sandbox{SandboxID: forked.ID, Domain: public.Domain}, 8080), http.StatusForbidden)
		var children []forkResult
		testkit.Check(t, json.Unmarshal([]byte(r.do("POST /sandboxes/"+public.SandboxID+"/fork", "").body), &children))
		r.want(get(*children[0].Sandbox, 8080), http.StatusOK)
		r.PublicPorts = false
		r.want(get(public, 8080), http.StatusForbidden)
		time.Sleep(time.Minute) // for the connections to the app to close
	})
}

func TestKeysAndTokensNeedTLSOffTheLoopback(t *testing.T) {
	const remote, forwarded = "192.0.2.1:1", "X-Forwarded-Proto"
	run(t, func(r *rig) {
		made := r.launch("")
		for _, c := range []struct {
			behindProxy, allowed bool
			headers              []string
		}{
			{false, true, []string{"From", remote, "Scheme", "https"}},
			{false, false, []string{"From", remote}},
			{false, false, []string{"From", remote, forwarded, "https"}},
			{true, true, []string{"From", remote, forwarded, "https"}},
			{true, false, []string{"From", remote}},
			{true, false, []string{forwarded, "http"}},
		} {
			r.BehindTLSProxy = c.behindProxy
			for line, headers := range map[string][]string{
				"GET /v2/sandboxes": nil,
				"GET /health":       {idHeader, made.SandboxID, accessToken.header, made.EnvdAccessToken},
				"GET /":             {"Host", "8080-" + made.SandboxID + ".example.test", trafficToken.header, made.TrafficAccessToken},
			} {
				if got := r.do(line, "", append(headers, c.headers...)...); c.allowed != (got.status < 300) || !c.allowed && !strings.Contains(got.body, "only over TLS") {
					t.Errorf("%s with %+v: %d %s", line, c, got.status, got.body)
				}
			}
		}
		time.Sleep(time.Minute)
	})
}

func TestWebPagesCannotDriveAServerWithNoKeys(t *testing.T) {
	run(t, func(r *rig) {
		r.want(r.do("GET /v2/sandboxes", ""), http.StatusUnauthorized, "sandpit dev")
		r.admin = "e2b_00"
		made := r.launch("")
		tokens := []string{accessToken.header, made.EnvdAccessToken, trafficToken.header, made.TrafficAccessToken}
		for _, page := range [][]string{{"Origin", "https://evil.example"}, {"Host", "rebound.example"}} {
			r.want(r.do("POST /v2/sandboxes", `{"templateID": "base"}`, page...), http.StatusForbidden)
			r.want(r.do("POST /files?signature=x", "", page...), http.StatusForbidden)
			r.want(r.do("OPTIONS /files?signature=x", "", page...), http.StatusForbidden)
			for _, port := range []string{"49983", "49999", "8080"} {
				r.want(r.do("GET /health", "", slices.Concat(page, tokens, []string{idHeader, made.SandboxID, portHeader, port})...), http.StatusForbidden)
			}
		}
		for _, port := range []string{"49983", "49999"} {
			r.want(r.do("GET /health", "", append(tokens, "Origin", "null", "Host", port+"-"+made.SandboxID+".example.test")...), http.StatusForbidden, "web pages")
		}
	}, func(o *Options) { o.Keys, o.LocalKey = nil, "e2b_00" })
}

func TestOtherProtocolsKeepTheirRequests(t *testing.T) {
	run(t, func(r *rig) {
		for _, line := range []string{"GET /2025-09-09/microvms", "GET /microvms", "GET /dashboard/", "GET /healthz"} {
			r.want(r.do(line, "", keyHeader, "a proxy's"), http.StatusTeapot)
			r.want(r.do(line, "", "Authorization", "AWS4-HMAC-SHA256"), http.StatusTeapot)
		}
	})
}

func TestBadAndUnsupportedInputIsRefusedByName(t *testing.T) {
	run(t, func(r *rig) {
		for fields, want := range map[string]string{
			`"timeout": 0`:                           "400 timeout must be from 1",
			`"timeout": 28801`:                       "400 timeout must be from 1",
			`"timeout": "soon"`:                      "400 timeout",
			`"envVars": {"A=": "b"}`:                 "400 equals sign",
			`"templateID": ""`:                       "400 templateID",
			`"templateID": "base:stable"`:            "404 no tags",
			`"templateID": "base:7"`:                 "404 version 7",
			`"volumeMounts": [{}]`:                   "501 volumeMounts",
			`"mcp": {}`:                              "501 mcp",
			`"iam": {"tokens": {"a": {}}}`:           "501 iam",
			`"autoPauseMemory": false`:               "501 autoPauseMemory",
			`"network": {"dnsServers": []}`:          "501 dnsServers",
			`"network": {"egressProxy": {}}`:         "501 egressProxy",
			`"network": {"denyIn": ["a"]}`:           "400 denyIn",
			`"network": {"denyOut": ["a.example"]}`:  "400 denyOut",
			`"network": {"allowOut": ["a.example"]}`: "400 0.0.0.0/0",
			`"network": {"maskRequestHost": "a\nb"}`: "400 maskRequestHost",

			`"network": {"rules": {"a.example": [{"block": true}]}}`:                        "400 block",
			`"network": {"rules": {"*.example": [{"transform": {"headers": {"A": "b"}}}]}}`: "400 *.example",
			`"allow_internet_access": false, "network": {"allowOut": ["10.0.0.1"]}`:         "400 only narrow",
			`"metadata": {"a": "` + strings.Repeat("x", 32<<10) + `"}`:                      "400 Metadata",
		} {
			var status int
			testkit.Must(fmt.Sscan(want, &status))(t)
			r.want(r.do("POST /v2/sandboxes", `{"templateID": "base", `+fields+`}`), status, want[4:])
		}
		if made := r.engine.List(); len(made) > 0 {
			t.Errorf("%d were made", len(made))
		}
		made := r.launch(`, "mcp": null, "iam": null, "volumeMounts": [], "newer": 1, "network": {"egressProxy": null, "httpsPorts": [443]}`)
		at := "/sandboxes/" + made.SandboxID
		r.want(r.do("PUT "+at+"/network", `{"allowPublicTraffic": false}`), http.StatusBadRequest, "allowPublicTraffic")
		r.want(r.do("PUT "+at+"/network", ""), http.StatusBadRequest)
		for _, call := range []string{"pause", "connect", "snapshots"} {
			r.want(r.do("POST "+at+"/"+call, `{"memory": false}`), http.StatusNotImplemented, "memory")
		}
		r.want(r.do("POST "+at+"/fork", `{"count": 101}`), http.StatusBadRequest, "count")
		for _, query := range []string{"state=ended", "limit=0", "limit=101", "order=up", "nextToken=abcd", "startedAfter=today", "metadata=a%3D%25zz"} {
			r.want(r.do("GET /v2/sandboxes?"+query, ""), http.StatusBadRequest)
		}
		r.want(r.do("PATCH "+at, ""), http.StatusNotImplemented, "PATCH "+at)
		r.want(r.do("GET /volumecontent/a/file", "", keyHeader, ""), http.StatusNotImplemented, "volumes")
		envd := []string{idHeader, made.SandboxID, accessToken.header, made.EnvdAccessToken}
		r.want(r.do("POST /process.Process/Pause", "", envd...), http.StatusNotImplemented, "process.Process/Pause")
		r.want(r.do("POST /process.Process/List", "", append(envd, "Content-Type", "application/proto")...), http.StatusUnsupportedMediaType, "protobuf")
		got := r.do("POST /process.Process/Start", "\x00\x00", append(envd, "Content-Type", streamType)...)
		r.want(got, http.StatusOK, "\x02\x00\x00\x00", `{"error":{"code":"invalid_argument"`)
	})
}

func TestNetworksBecomeRulesAndBack(t *testing.T) {
	const header = `[{"transform": {"headers": {"x-key": "secret"}}}]`
	run(t, func(r *rig) {
		for fields, want := range map[string]string{
			`"allowInternetAccess": false`: `"allowInternetAccess":false,"network":{"denyOut":["0.0.0.0/0"],`,
			`"network": {"denyOut": ["8.8.8.8/24", "::ffff:1.1.1.1"], "allowOut": ["8.8.8.8"]}`:                                                         `{"allowOut":["8.8.8.8"],"denyOut":["8.8.8.0/24","1.1.1.1"],`,
			`"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["0.0.0.0/0"]}`:                                                                          `"allowInternetAccess":true,`,
			`"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["*.a.example"], "rules": {"x.a.example": ` + header + `, "b.example": ` + header + `}}`: `"rules":{"x.a.example":[{"transform":{"headers":{"X-Key":""}}}]},`,
		} {
			r.want(r.do("GET /sandboxes/"+r.launch(", "+fields).SandboxID, ""), http.StatusOK, want)
		}
	})
}

func TestEachRouteHasItsDefaultTimeout(t *testing.T) {
	run(t, func(r *rig) {
		v2 := r.launch("")
		r.want(r.do("POST /sandboxes", `{"templateID": "base"}`), http.StatusCreated)
		r.want(r.do("POST /sandboxes/"+v2.SandboxID+"/fork", ""), http.StatusCreated)
		for _, step := range [][2]int{{14, 3}, {2, 1}, {283, 1}, {2, 0}} {
			time.Sleep(time.Duration(step[0]) * time.Second)
			if got := strings.Count(r.do("GET /sandboxes", "").body, "sandboxID"); got != step[1] {
				t.Errorf("after %d s more, %d are left", step[0], got)
			}
		}
	})
}

func TestListsByTemplateTimeAndOrder(t *testing.T) {
	run(t, func(r *rig) {
		var ids []string
		var since time.Time
		for _, template := range []string{"base", "other", "base"} {
			time.Sleep(time.Second)
			ids, since = append(ids, r.launch(`, "templateID": "`+template+`"`).SandboxID), time.Now()
		}
		for query, want := range map[string][]string{
			"order=asc": ids, "template=base": {ids[2], ids[0]}, "template=unknown": nil, "startedAfter=" + url.QueryEscape(since.Format(time.RFC3339)): ids[2:],
		} {
			var got []string
			for token, more := "", true; more; more = token != "" {
				page := r.do("GET /v2/sandboxes?limit=1&nextToken="+token+"&"+query, "")
				var items []listedSandbox
				testkit.Check(t, json.Unmarshal([]byte(page.body), &items))
				for _, item := range items {
					got = append(got, item.SandboxID+item.EnvdAccessToken)
				}
				token = page.header.Get("X-Next-Token")
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", query, got, want)
			}
		}
	})
}

func TestASandboxThatIsEndingIsNotListed(t *testing.T) {
	run(t, func(r *rig) {
		id := r.launch("").SandboxID
		r.guests.Inject(fake.At(fake.Fault{Block: true}, fake.Stop))
		defer r.guests.Inject(nil)
		vm := r.engine.Select(engine.Selector{})[0]
		testkit.Check(t, vm.Terminate())
		synctest.Wait()
		if state := vm.Status().State; state != engine.Terminating {
			t.Fatalf("the MicroVM is %s", state)
		}
		r.want(r.do("GET /sandboxes/"+id, ""), http.StatusNotFound)
		for _, path := range []string{"/sandboxes", "/v2/sandboxes"} {
			r.want(r.do("GET "+path, ""), http.StatusOK, "[]")
		}
	})
}

func TestAQuotaIsNotWorthRepeatingAndIsAudited(t *testing.T) {
	run(t, func(r *rig) {
		key := testkit.Must(r.Keys.CreateConfined("tenant", nil, auth.Quota{MicroVMs: 1}))(t).E2BKey()
		made := r.launch(`, "envVars": {"A": "hush"}`, keyHeader, key)
		refused := r.do("POST /sandboxes", `{"templateID": "base"}`, keyHeader, key)
		r.want(refused, http.StatusTooManyRequests, "quota")
		if refused.header.Get("Should-Retry") != "false" {
			t.Errorf("its headers are %v", refused.header)
		}
		r.do("POST /sandboxes/"+made.SandboxID+"/connect", "", keyHeader, key)
		r.do("POST /filesystem.Filesystem/Remove", `{"path": "hush"}`, idHeader, made.SandboxID, accessToken.header, made.EnvdAccessToken)
		var got []string
		for line := range strings.Lines(r.log.String()) {
			if fields := strings.Fields(line); strings.Contains(line, "msg=audit key=tenant") {
				got = append(got, fields[6]+" "+fields[9])
			}
		}
		want := []string{
			"operation=RunMicrovm outcome=ok", "operation=RunMicrovm outcome=ServiceQuotaExceededException",
			"operation=ConnectSandbox outcome=ok", "operation=RemoveFile outcome=ValidationException",
		}
		if log := r.log.String(); !slices.Equal(got, want) || strings.Contains(log, "hush") || strings.Contains(log, key) {
			t.Errorf("the log has:\n%s", log)
		}
	})
}

func TestSignaturesAreThoseOfTheSDKs(t *testing.T) {
	for query, want := range map[string][2]string{
		"path=/a.txt": {"read", "v1_kEJkKcyfDFJvmWT90J7MLiy+FMZoFKQyyDJicDrqf6s"},
		"path=/a.txt&username=root&signature_expiration=1798513539": {"write", "v1_NNlFJMGamx8DAONbqTLZWPt5T6/FpiGmznTi1zIR3Rc"},
	} {
		if got := signature(testkit.Must(url.ParseQuery(query))(t), want[0], "TOK"); got != want[1] {
			t.Errorf("%s: got %s", query, got)
		}
	}
}

func TestASearchForASignerDelaysNoURLOfAKnownToken(t *testing.T) {
	run(t, func(r *rig) {
		query := url.Values{"path": {"/a"}}
		query.Set("signature", signature(query, "read", r.launch("").EnvdAccessToken))
		r.searching <- struct{}{}
		r.want(r.do("GET /files?"+query.Encode(), ""), http.StatusNotFound, "no files")
	})
}

func TestASaveNeverTakesThePlaceOfASandbox(t *testing.T) {
	run(t, func(r *rig) {
		r.Control.SandboxOf = func(imageARN string) string {
			return map[bool]string{true: "web"}[strings.HasSuffix(imageARN, ":other")]
		}
		id := r.launch("").SandboxID
		r.want(r.do("POST /sandboxes/"+id+"/snapshots", `{"name": "web"}`), http.StatusBadRequest, "a template's")
		testkit.Must(r.Control.Save(r.t.Context(), &control.Call{AnyRegion: true}, id, "web"))(t)
		if made := r.launch(`, "templateID": "web"`); made.TemplateID != "other" {
			t.Errorf("it launched %s", made.TemplateID)
		}
	})
}
