//go:build linux

package fleet

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestStrangersAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	g, w := s.gateways[0], s.addWorker()
	s.deploy()
	vm := g.run(wire.Launch{})
	g.change(history.Suspend, vm)
	g.change(history.Resume, vm)
	wantNoCredentials(s, w)

	other := testkit.WriteTree(t, t.TempDir(), map[string]string{"token": "not the token of this fleet"})
	testkit.Check(t, identity.WriteAuthority(other+"/ca.pem", other+"/ca-key.pem"))
	for _, c := range [][3]string{{"--join-token-file", "/token", "token is not the one"}, {"--fleet-ca-cert", "/ca.pem", "unknown authority"}} {
		stranger := s.NewWorker("--spares", "0", c[0], other+c[1])
		testkit.Check(t, stranger.Launch())
		s.awaitLog(stranger, c[2], 1)
		stranger.Kill()
	}
	if joined := strings.Count(g.Log(), "worker joined"); joined != 1 {
		t.Errorf("%d workers have joined", joined)
	}

	testkit.Contains(t, callWithNoCertificate(s, w.Listen, identity.WorkerHost(w.id()), protocol.Ping.Path), "certificate required")
	for _, path := range []string{protocol.Beat.Path, protocol.Tell.Path, protocol.OpenBundle.Path} {
		testkit.Contains(t, callWithNoCertificate(s, g.FleetListen, identity.GatewayHost, path), "not a worker of this fleet")
	}

	// With the wrong database, a gateway would have the worker forget every MicroVM.
	right := g.DatabaseURL
	g.Kill()
	g.DatabaseURL = s.Database.NewDatabase(t)
	s.start(g.Member)
	s.awaitLog(w.Member, "a fleet with another database", 1)
	g.Kill()
	g.DatabaseURL = right
	s.start(g.Member)
	g.mustWrite(vm)
	s.wantNoneRanTwice()
}

// callWithNoCertificate returns the reply or the error.
func callWithNoCertificate(s *site, address, host, path string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(testkit.Must(os.ReadFile(s.CACert))(s.t))
	anonymous := &http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: host}, DisableKeepAlives: true}}
	response, err := anonymous.Post("https://"+address+path, "application/json", strings.NewReader("{}"))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return string(testkit.Must(io.ReadAll(response.Body))(s.t))
}

// wantNoCredentials searches a worker's command line, environment, log and files.
func wantNoCredentials(s *site, w *worker) {
	caKey := strings.Split(string(testkit.Must(os.ReadFile(s.CAKey))(s.t)), "\n")[1]
	secrets := []string{s.Bucket.SecretAccessKey, s.key.SecretAccessKey, "postgres://sandpit", caKey}
	search := func(where string, content []byte) {
		for _, secret := range secrets {
			if bytes.Contains(content, []byte(secret)) {
				s.t.Errorf("%s holds %q", where, secret)
			}
		}
	}
	search("the log", []byte(w.Log()))
	for _, name := range []string{"cmdline", "environ"} {
		search(name, testkit.Must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", w.Process().Cmd.Process.Pid, name)))(s.t))
	}
	searched := 0
	_ = filepath.WalkDir(w.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil { // the worker has removed it
			return nil
		}
		// Only a guest's memory and disk are larger, and they are mostly holes.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() < 100<<20 {
			content, _ := os.ReadFile(path)
			search(path, content)
			searched += len(content)
		}
		return nil
	})
	if searched == 0 {
		s.t.Errorf("%s has no files", w.Home)
	}
}
