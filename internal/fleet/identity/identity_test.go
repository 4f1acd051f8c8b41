package identity

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// fleet is a CA, and its files.
type fleet struct {
	*Authority
	t                 *testing.T
	certFile, keyFile string
}

func newFleet(t *testing.T) fleet {
	certFile, keyFile := filepath.Join(t.TempDir(), "ca.crt"), filepath.Join(t.TempDir(), "ca.key")
	testkit.Check(t, WriteAuthority(certFile, keyFile))
	return loadFleet(t, certFile, keyFile)
}

func loadFleet(t *testing.T, certFile, keyFile string) fleet {
	return fleet{testkit.Must(LoadAuthority(certFile, keyFile))(t), t, certFile, keyFile}
}

func (f fleet) newcomer() *Credentials {
	return testkit.Must(NewWorker(testkit.Must(LoadRoots(f.certFile))(f.t)))(f.t)
}

func (f fleet) join(id string, worker *Credentials) *Credentials {
	testkit.Check(f.t, worker.SetCertificate(testkit.Must(f.IssueWorker(id, worker.Request()))(f.t)))
	return worker
}

func (f fleet) worker(id string) *Credentials { return f.join(id, f.newcomer()) }

func writeFile(t *testing.T, parts ...[]byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	testkit.Check(t, os.WriteFile(path, slices.Concat(parts...), 0o600))
	return path
}

// trusting returns a file with the CAs of those fleets.
func trusting(t *testing.T, fleets ...fleet) string {
	var parts [][]byte
	for _, f := range fleets {
		parts = append(parts, certificatePEM(f.certificate.Raw))
	}
	return writeFile(t, parts...)
}

// bufferedPipe lets both sides write at once, as TLS may.
func bufferedPipe() (near, far net.Conn) {
	near, a := net.Pipe()
	far, b := net.Pipe()
	for _, ends := range [][2]net.Conn{{a, b}, {b, a}} {
		go func() {
			defer ends[0].Close()
			_, _ = io.Copy(ends[0], ends[1]) // the ends report any failure
		}()
	}
	return near, far
}

// connect makes a real connection in memory, and returns whom the server took the client for.
func connect(client *tls.Config, host string, server *tls.Config) (Peer, error) {
	near, far := bufferedPipe()
	client.ServerName = host
	called := make(chan error)
	go func() {
		_, err := io.ReadFull(tls.Client(near, client), make([]byte, 1))
		near.Close()
		called <- err
	}()
	accepted := tls.Server(far, server)
	_, err := accepted.Write([]byte{1})
	far.Close()
	return PeerOf(new(accepted.ConnectionState())), errors.Join(<-called, err)
}

func wantPeer(t *testing.T, want Peer, client *tls.Config, host string, server *tls.Config) {
	t.Helper()
	if got, err := connect(client, host, server); err != nil || got != want {
		t.Errorf("%s saw %+v, not %+v: %v", host, got, want, err)
	}
}

func wantRefusal(t *testing.T, why string, client *tls.Config, host string, server *tls.Config) {
	t.Helper()
	if got, err := connect(client, host, server); err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("%s saw %+v, and got %v, not %q", host, got, err, why)
	}
}

// insisting presents the certificate, whatever the server is likely to make of it.
func insisting(c *Credentials) *tls.Config {
	config := c.Client()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.current.Load(), nil }
	return config
}

func TestEachSideKnowsTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		gateway, other, worker := f.Gateway(), loadFleet(t, f.certFile, f.keyFile).Gateway(), f.newcomer()
		toGateway, atGateway, atWorker := worker.Client(), gateway.GatewayServer(), worker.WorkerServer()
		wantPeer(t, Peer{}, toGateway, GatewayHost, atGateway)
		wantRefusal(t, "has not joined", gateway.Client(), WorkerHost("a"), atWorker)

		f.join("a", worker)
		for range 2 { // the gateway resumes its session
			wantPeer(t, Peer{Worker: "a"}, toGateway, GatewayHost, atGateway)
			wantPeer(t, Peer{Gateway: true}, gateway.Client(), WorkerHost("a"), atWorker)
			wantPeer(t, Peer{Gateway: true}, other.Client(), GatewayHost, atGateway)
		}
	})
}

func TestAWorkerCanBeNoOneElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		gateway, a, b := f.Gateway(), f.worker("a"), f.worker("b")
		wantRefusal(t, "not "+WorkerHost("b"), gateway.Client(), WorkerHost("b"), a.WorkerServer())
		wantRefusal(t, "not "+GatewayHost, b.Client(), GatewayHost, a.GatewayServer())
		wantRefusal(t, "only a gateway", a.Client(), WorkerHost("b"), b.WorkerServer())
		wantRefusal(t, "didn't provide a certificate", f.newcomer().Client(), WorkerHost("b"), b.WorkerServer())

		a.request = testkit.Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{GatewayHost}}, a.key))(t)
		wantPeer(t, Peer{Worker: "gateway"}, f.join("gateway", a).Client(), GatewayHost, gateway.GatewayServer())

		own := a.current.Load()
		signed := testkit.Must((&Authority{certificate: own.Leaf, key: a.key}).issue(GatewayHost, &a.key.PublicKey))(t)
		a.current.Store(&tls.Certificate{Certificate: [][]byte{signed, own.Leaf.Raw}, PrivateKey: a.key})
		wantRefusal(t, "failed to verify", insisting(a), WorkerHost("b"), b.WorkerServer())

		old := b.Client()
		old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
		wantRefusal(t, "unsupported versions", old, GatewayHost, gateway.GatewayServer())
	})
}

func TestAForeignCAIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := newFleet(t), newFleet(t)
		theirs = loadFleet(t, trusting(t, theirs, ours), theirs.keyFile)
		const why = "unknown authority"
		wantRefusal(t, why, ours.worker("a").Client(), GatewayHost, theirs.Gateway().GatewayServer())
		wantRefusal(t, why, ours.Gateway().Client(), WorkerHost("a"), theirs.worker("a").WorkerServer())
		wantRefusal(t, why, theirs.Gateway().Client(), WorkerHost("a"), ours.worker("a").WorkerServer())
		wantRefusal(t, why, insisting(theirs.worker("a")), GatewayHost, ours.Gateway().GatewayServer())
		wantPeer(t, Peer{}, theirs.worker("a").Client(), GatewayHost, ours.Gateway().GatewayServer())

		worker := ours.newcomer()
		if worker.SetCertificate(testkit.Must(theirs.IssueWorker("a", worker.Request()))(t)) == nil {
			t.Error("a worker took a foreign certificate")
		}
	})
}

func TestTwoCAsWorkTogetherDuringARotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := newFleet(t), newFleet(t)
		both := trusting(t, old, next)
		worker, gateway := loadFleet(t, both, old.keyFile).worker("a"), loadFleet(t, both, next.keyFile).Gateway()
		wantPeer(t, Peer{Worker: "a"}, worker.Client(), GatewayHost, gateway.GatewayServer())
		wantPeer(t, Peer{Gateway: true}, gateway.Client(), WorkerHost("a"), worker.WorkerServer())
	})
}

func TestExpiryAndRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		gateway, worker := f.Gateway(), f.worker("a")
		atGateway, atWorker := gateway.GatewayServer(), worker.WorkerServer()
		time.Sleep(11 * time.Hour)
		if worker.NeedsRenewal() || !f.newcomer().NeedsRenewal() {
			t.Error("a new certificate needs renewal, or none does not")
		}
		time.Sleep(2 * time.Hour)
		if !worker.NeedsRenewal() {
			t.Error("an old certificate needs no renewal")
		}
		wantPeer(t, Peer{Worker: "a"}, worker.Client(), GatewayHost, atGateway)
		wantPeer(t, Peer{Gateway: true}, gateway.Client(), WorkerHost("a"), atWorker)

		time.Sleep(48 * time.Hour)
		wantRefusal(t, "expired", gateway.Client(), WorkerHost("a"), atWorker)
		wantRefusal(t, "expired", insisting(worker), GatewayHost, atGateway)
		wantPeer(t, Peer{}, worker.Client(), GatewayHost, atGateway)

		f.join("a", worker)
		wantPeer(t, Peer{Worker: "a"}, worker.Client(), GatewayHost, atGateway)
		wantPeer(t, Peer{Gateway: true}, gateway.Client(), WorkerHost("a"), atWorker)

		behind := worker.Client()
		behind.Time = func() time.Time { return time.Now().Add(-50 * time.Minute) }
		wantPeer(t, Peer{Worker: "a"}, behind, GatewayHost, atGateway)

		time.Sleep(11 * 365 * 24 * time.Hour)
		if _, err := LoadAuthority(f.certFile, f.keyFile); err == nil || !strings.Contains(err.Error(), "CA expired") {
			t.Errorf("loading an expired CA: %v", err)
		}
	})
}

func TestAnRSAAuthorityAsHelmMakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := testkit.Must(rsa.GenerateKey(rand.Reader, 2048))(t)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "sandpit"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(1, 0, 0),
			KeyUsage:    x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
			IsCA:        true, BasicConstraintsValid: true,
		}
		f := loadFleet(t,
			writeFile(t, certificatePEM(testkit.Must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))(t))),
			writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
		wantPeer(t, Peer{Worker: "a"}, f.worker("a").Client(), GatewayHost, f.Gateway().GatewayServer())
	})
}

func TestBadInputIsRefused(t *testing.T) {
	f := newFleet(t)
	worker := f.newcomer()
	for _, id := range []string{"", "A", "*", "a.b", "-a", "a\n", strings.Repeat("a", 64)} {
		if _, err := f.IssueWorker(id, worker.Request()); err == nil || WorkerOfHost(WorkerHost(id)) != "" {
			t.Errorf("%q is taken for a worker's id", id)
		}
	}
	forged := slices.Clone(worker.Request())
	forged[len(forged)-1]++
	for _, request := range [][]byte{nil, forged} {
		if _, err := f.IssueWorker("a", request); err == nil {
			t.Errorf("the request %x got a certificate", request)
		}
	}
	another := f.worker("b").current.Load().Leaf.Raw
	if worker.SetCertificate(another) == nil || worker.SetCertificate(nil) == nil {
		t.Error("a worker took a certificate that is not for its key")
	}
	for _, files := range [][2]string{{f.certFile, newFleet(t).keyFile}, {f.keyFile, f.keyFile}, {writeFile(t, certificatePEM(another)), f.keyFile}} {
		if _, err := LoadAuthority(files[0], files[1]); err == nil || !strings.Contains(err.Error(), files[0]) {
			t.Errorf("loading %v: %v", files, err)
		}
	}
}
