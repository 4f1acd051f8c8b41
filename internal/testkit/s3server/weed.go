package s3server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	program      = "weed"
	accessKeyID  = "sandpit-test"
	startTimeout = 2 * time.Minute
	// supervise kills the server when its input closes, so even a killed test leaves none behind.
	// As root it goes before the tests, which take a few seconds' silence for an outage.
	// SeaweedFS puts a socket for each of its gRPC ports in /tmp.
	supervise = `trap '' INT TERM HUP; exec 3<&0; nice -n -15 "$@" & server=$!; (read -r _ <&3; kill -9 $server) & wait $server
		rm -rf "$HOME"; for port in $PORTS; do rm -f /tmp/seaweedfs-*-grpc-$port.sock; done`
)

// portFlags begins with that of the endpoint.
var portFlags = []string{
	"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc",
}

// weed is a running SeaweedFS.
type weed struct {
	address, secret string
	// input is held open for as long as it should run.
	input io.Closer
}

// sharedWeed serves the whole test process, since SeaweedFS 4.18 accepts no writes for its first 15 seconds.
// No option shortens that.
var sharedWeed = sync.OnceValues(func() (w *weed, err error) {
	for range 3 { // another process may take a port first
		if w, err = startWeed(); !errors.Is(err, errExited) {
			break
		}
	}
	return w, err
})

var errExited = errors.New("it exited")

// listen avoids the ports that the system gives to clients, one of which could take this one while it is closed.
func listen() (listener net.Listener, err error) {
	for range 100 {
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", 12000+mathrand.IntN(18000))); err == nil {
			break
		}
	}
	return listener, err
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := listen()
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func startWeed() (*weed, error) {
	ports, err := freePorts(len(portFlags))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "s3-")
	if err != nil {
		return nil, err
	}
	w := &weed{address: "127.0.0.1:" + ports[0], secret: rand.Text()}
	configErr := os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil,
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, accessKeyID, w.secret), 0o600)
	log, err := os.Create(filepath.Join(dir, "log"))
	if err := errors.Join(configErr, err); err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("sh", "-c", supervise, "sh", program, "-logtostderr", "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=8192", "-volume.max=1000", "-volume.minFreeSpace=0",
		"-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	for i, flag := range portFlags {
		cmd.Args = append(cmd.Args, "-"+flag+"="+ports[i])
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir, "PORTS=" + strings.Join(ports, " ")}
	if w.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ctx, exited := context.WithCancelCause(context.Background())
	go func() {
		_ = cmd.Wait() // its log says why
		exited(errExited)
	}()
	if err := w.awaitReady(ctx); err != nil {
		w.input.Close()
		printed, _ := io.ReadAll(io.NewSectionReader(log, 0, 1<<20))
		return nil, fmt.Errorf("SeaweedFS did not start: %w\n%s", err, printed[max(0, len(printed)-4000):])
	}
	return w, nil
}

// awaitReady needs two writes: the first makes a volume, and only then does the server hold others back.
func (w *weed) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client, name := w.client(), aws.String("ready")
	for written := 0; written < 2; {
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: name}) // it may exist by now
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: name, Body: strings.NewReader("ready")})
		switch {
		case err == nil:
			written++
		case ctx.Err() != nil:
			return errors.Join(context.Cause(ctx), err)
		default:
			time.Sleep(50 * time.Millisecond)
		}
	}
	return nil
}

func (w *weed) client() *s3.Client {
	return s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: aws.String("http://" + w.address), UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(accessKeyID, w.secret, ""),
	})
}
