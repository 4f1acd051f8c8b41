//go:build linux

package guides

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// standIns starts what a guide expects its reader to have, and returns the variables that lead to it.
func standIns(t *testing.T, guide string) []string {
	switch guide {
	case "restrict-egress":
		return internet(t)
	case "use-from-go":
		return goToolchain(t)
	case "deploy-to-aws":
		return awsAccount(t)
	case "e2b":
		return e2bSDK(t)
	}
	return nil
}

// e2bSDK stands in for `npm install`. Node looks for packages above the reader's directory too.
func e2bSDK(t *testing.T) []string {
	node, modules := testkit.E2B(t, "new")
	testkit.Check(t, os.Symlink(modules, filepath.Join(t.TempDir(), "..", "node_modules")))
	return []string{"PATH=" + strings.Join([]string{testkit.Programs(t), filepath.Dir(node), os.Getenv("PATH")}, ":")}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// internet is a proxy that answers all plain HTTP itself, and leads every tunnel to a stand-in for GitHub.
func internet(t *testing.T) []string {
	const token = "made-up-token"
	github := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	key := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{DNSNames: []string{"api.github.com"}, NotAfter: time.Now().Add(time.Hour)}
	certificate := testkit.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	github.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	github.StartTLS()
	t.Cleanup(github.Close)
	roots := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"roots.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
	})
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			if err := tunnel(w, github.Listener.Addr().String()); err != nil {
				t.Error(err)
			}
		}
	})
	return []string{"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "SSL_CERT_FILE=" + filepath.Join(roots, "roots.pem"), "GITHUB_TOKEN=" + token}
}

func tunnel(w http.ResponseWriter, address string) error {
	far, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer near.Close()
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(near, far) }()
	_, _ = io.Copy(far, near) // either side may hang up
	return nil
}

// goToolchain lets the guide build with this machine's caches, and no network.
func goToolchain(t *testing.T) []string {
	env := []string{"SANDPIT_CLONE=" + testkit.Must(filepath.Abs("../.."))(t), "GOTOOLCHAIN=local", "GOPROXY=off"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "CGO_ENABLED"} {
		value := testkit.Must(exec.Command("go", "env", name).Output())(t)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return env
}

// awsAccount is moto, with the two calls of the MicroVMs API that a deploy and a removal make.
func awsAccount(t *testing.T) []string {
	moto := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(testkit.Moto(t)))(t))
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/2025-09-09/managed-microvm-images/"):
			fmt.Fprint(w, `{"items": [{"imageVersion": "3"}]}`)
			return
		case r.URL.Path == "/2025-09-09/microvms":
			fmt.Fprint(w, `{"items": []}`)
			return
		case strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
			// moto finds the bucket in a TemplateURL's path only under localhost.
			form, _ := io.ReadAll(r.Body) // moto refuses a short one
			body := strings.ReplaceAll(string(form), "127.0.0.1", "localhost")
			r.Body = io.NopCloser(strings.NewReader(body))
		}
		moto.ServeHTTP(w, r)
	})
	return []string{"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "SLS_AWS_MONITORING_FREQUENCY=5"}
}
