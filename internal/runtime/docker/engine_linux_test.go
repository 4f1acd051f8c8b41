package docker

import (
	"crypto/tls"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/relay"
)

func runDocker(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.Command("docker", args...).CombinedOutput(); err != nil {
		t.Fatalf("docker %v: %v\n%s", args, err, output)
	}
}

// frontWithTLS puts the engine behind a port of loopback that wants a client's certificate.
func frontWithTLS(t *testing.T, socket string) (host, certDir string) {
	issuer := httptest.NewTLSServer(nil) // for its certificate, which is valid on loopback
	issuer.Close()
	certificate := issuer.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	testkit.Check(t, err)
	public := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))
	certDir = testkit.WriteTree(t, t.TempDir(), map[string]string{
		"ca.pem": public, "cert.pem": public, "key.pem": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	})

	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAnyClientCert})
	testkit.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			if inner, err := net.Dial("unix", strings.TrimPrefix(socket, "unix://")); err == nil {
				go relay.Join(outer.(relay.Conn), inner.(relay.Conn))
			}
		}
	}()
	return "tcp://" + listener.Addr().String(), certDir
}

func TestEngineIsFoundAsDockerFindsIt(t *testing.T) {
	socket := testkit.Docker(t)
	version := newRuntime(t, egress.Policy{}).Version()
	absent := "unix://" + filepath.Join(t.TempDir(), "absent")
	remote, certs := frontWithTLS(t, socket)

	testkit.UseDocker(t, "")
	runDocker(t, "context", "create", "near", "--docker", "host="+socket)
	runDocker(t, "context", "create", "far", "--docker", fmt.Sprintf("host=%s,ca=%[2]s/ca.pem,cert=%[2]s/cert.pem,key=%[2]s/key.pem", remote, certs))
	runDocker(t, "context", "create", "down", "--docker", "host="+absent)

	for name, test := range map[string]struct {
		current   string
		variables map[string]string
		problem   []string
	}{
		"current context":          {current: "near"},
		"context with TLS":         {current: "far"},
		"DOCKER_CONTEXT over that": {current: "down", variables: map[string]string{"DOCKER_CONTEXT": "near"}},
		"DOCKER_HOST over both":    {current: "down", variables: map[string]string{"DOCKER_CONTEXT": "down", "DOCKER_HOST": socket}},
		"DOCKER_HOST with TLS":     {current: "down", variables: map[string]string{"DOCKER_HOST": remote, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": certs}},
		"engine that is down":      {current: "down", problem: []string{absent + " (context down)", "Start Docker"}},
		"unknown context":          {current: "near", variables: map[string]string{"DOCKER_CONTEXT": "lost"}, problem: []string{`context "lost"`, "docker context ls"}},
		"unknown certificate": {
			current: "down", variables: map[string]string{"DOCKER_HOST": remote, "DOCKER_TLS_VERIFY": "1"}, problem: []string{"unknown authority"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runDocker(t, "context", "use", test.current)
			for name, value := range test.variables {
				t.Setenv(name, value)
			}
			if test.problem != nil {
				_, err := New(t.Context(), options(t))
				wantText(t, err, test.problem...)
			} else if got := open(t, options(t)).Version(); got != version {
				t.Errorf("the same engine has the versions %s and %s", version, got)
			}
		})
	}
}

func TestRemoteEngineBuildsAndRuns(t *testing.T) {
	socket := testkit.Docker(t)
	for name, point := range map[string]func(*testing.T){
		"TLS": func(t *testing.T) {
			host, certs := frontWithTLS(t, socket)
			testkit.UseDocker(t, host)
			t.Setenv("DOCKER_TLS_VERIFY", "1")
			t.Setenv("DOCKER_CERT_PATH", certs)
		},
		"SSH": func(t *testing.T) {
			testkit.UseDocker(t, "ssh://ann@engine.invalid")
			dir := t.TempDir()
			testkit.Check(t, os.WriteFile(filepath.Join(dir, "ssh"), []byte("#!/bin/sh\nexec docker --host "+socket+" system dial-stdio\n"), 0o755))
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			point(t)
			rt := open(t, options(t))
			spec := runtimetest.ProbeSpec(t, func(t *testing.T, root string) string {
				p := &project{t: t, rt: rt, dir: root}
				p.build("FROM scratch\nCOPY . /\nCMD [\"unused\"]")
				return p.request.Disk
			}, nil)
			if peer := runtimetest.Start(t, rt, spec).State().Peer; peer != "127.0.0.1" {
				t.Errorf("the app's peer is %s", peer)
			}
		})
	}
}

func TestInitMustSuitTheEngine(t *testing.T) {
	version := newRuntime(t, egress.Policy{}).Version()
	options := options(t)
	program, err := os.ReadFile(options.Init)
	testkit.Check(t, err)
	options.Init = filepath.Join(t.TempDir(), "init")
	use := func(content []byte) { testkit.Check(t, os.WriteFile(options.Init, content, 0o755)) }

	use([]byte("for another system"))
	_, err = New(t.Context(), options)
	wantText(t, err, "not a program for linux", "GOOS=linux")

	use(append(program, 0))
	if open(t, options).Version() == version {
		t.Error("another init gives the same version")
	}

	machine := program[18:] // e_machine, in elf(5)
	other := map[elf.Machine]elf.Machine{elf.EM_X86_64: elf.EM_AARCH64, elf.EM_AARCH64: elf.EM_X86_64}
	binary.LittleEndian.PutUint16(machine, uint16(other[elf.Machine(binary.LittleEndian.Uint16(machine))]))
	use(program)
	_, err = New(t.Context(), options)
	wantText(t, err, "amd64", "arm64", "GOARCH=")
}
