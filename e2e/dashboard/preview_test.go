//go:build linux

package dashboard

import (
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestPreviewLinks(t *testing.T) {
	t.Parallel()
	browser := needBrowser(t)
	scratch, ctx := testrun.NewProject(t, testkit.Module+"/internal/testkit/probe/site", "sandboxes:\n  site: { artifact: ./app }\n")
	p := project{scratch, t, ctx}
	dev := testkit.Must(p.start("dev", "--port", "0"))(t)
	vm := testkit.Must(testkit.Must(client.NewLocal(dev.endpoint))(t).Launch(ctx, client.Launch{Sandbox: "site"}))(t)
	link, other := testkit.Must(vm.CreatePreview(ctx, 8080, 0))(t), testkit.Must(vm.CreatePreview(ctx, 8080, 0))(t)

	browser.run(p, "preview.cjs", struct{ Address, Link, Other, MicroVM string }{dev.dashboard, link.URL, other.URL, vm.ID},
		steps{"revoke": func() (string, error) { return "", vm.RevokePreview(ctx, link.ID) }})
	if state := testkit.Must(vm.State(ctx))(t); state != client.Running {
		t.Errorf("a preview's page has made its MicroVM %s", state)
	}
}
