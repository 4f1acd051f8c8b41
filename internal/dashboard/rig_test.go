package dashboard

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
)

const region = "us-east-1"

var app = arn.Image(region, "app")

// rig is a dashboard over a real engine and catalog, with fake guests and the image app.
type rig struct {
	*Dashboard
	t     *testing.T
	store *logs.Store
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		images, e := catalogtest.Open(t, region, "app")
		keys := testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t)
		store := testkit.Must(logs.Open(t.Context(), filepath.Join(t.TempDir(), "logs.db")))(t)
		defer store.Close()
		watching := monitor.New(monitor.Options{Logs: store, OnError: func(err error) { t.Error(err) }})
		defer watching.Close()
		service := control.New(control.Options{
			Backend: control.Local(e), Catalog: images, Tokens: token.NewIssuer(), Keys: keys, Hosted: true, MaxLifetime: 72 * time.Hour,
			Previews: ingress.NewPreviews(ingress.PreviewOptions{Domain: "localhost"}, nil),
		})
		test(&rig{Mount(teapot, Options{Control: service, Catalog: images, Monitor: watching, Keys: keys, Region: region}), t, store})
	})
}

// user is someone who has signed in.
type user struct {
	*rig
	session string
}

func (r *rig) signIn(key auth.SecretKey) user {
	return user{r, testkit.Must(r.options.Keys.SignIn(key.ID, key.Secret, time.Now().Add(time.Hour)))(r.t)}
}

func (r *rig) operator(name string) user {
	return r.signIn(testkit.Must(r.options.Keys.Create(name, nil))(r.t))
}

func (r *rig) tenant(name string, quota auth.Quota) user {
	return r.signIn(testkit.Must(r.options.Keys.CreateConfined(name, nil, quota))(r.t))
}

// call takes a route such as "GET state".
func (u user) call(route, body string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r, w := httptest.NewRequest(method, "http://localhost/dashboard/api/"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+u.session)
	u.ServeHTTP(w, r)
	return w
}

func ask[Output any](u user, route, body string) (out Output) {
	u.t.Helper()
	w := u.call(route, body)
	if w.Code != http.StatusOK {
		u.t.Fatalf("%s: status %d: %s", route, w.Code, w.Body)
	}
	testkit.Check(u.t, json.Unmarshal(w.Body.Bytes(), &out))
	return out
}

func (u user) launch(in launch) *engine.Handle {
	u.t.Helper()
	in.ImageARN = app
	id := ask[launched](u, "POST microvms", string(testkit.Must(json.Marshal(in))(u.t))).ID
	time.Sleep(time.Second)
	return testkit.Must(u.options.Control.Backend.Get(id))(u.t)
}
