// Package s3server runs SeaweedFS for tests, as a real S3 server that checks signatures and listens only on the loopback.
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
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	startTimeout = 90 * time.Second
	// probeKey is written to find out whether the server is ready. Keys leaves it out.
	probeKey = "s3server-ready"
	// supervise kills the server when its input closes, so even a killed test leaves none behind.
	supervise = `exec 3<&0; "$@" & server=$!; (read -r _ <&3; kill -9 $server) & wait $server`
)

// Server has one bucket. Its methods are not safe for concurrent use.
type Server struct {
	Endpoint, Bucket, AccessKeyID, SecretAccessKey string

	t            testing.TB
	program, dir string
	ports        []int
	// input is nil while the server is stopped.
	input  io.Closer
	exited chan struct{}
}

// portFlags begins with that of the endpoint.
var portFlags = []string{
	"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc",
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	program, err := exec.LookPath("weed")
	if err != nil {
		testkit.Skip(t, "it needs SeaweedFS: put weed on PATH")
	}
	dir, err := os.MkdirTemp("", "s3-") // short enough for a socket's address
	testkit.Check(t, err)
	s := &Server{Bucket: "sandpit", AccessKeyID: "sandpit-test", SecretAccessKey: rand.Text(), t: t, program: program, dir: dir}
	t.Cleanup(func() {
		s.Stop()
		os.RemoveAll(dir)
	})
	testkit.WriteTree(t, dir, map[string]string{"s3.json": fmt.Sprintf(
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`,
		s.AccessKeyID, s.SecretAccessKey)})
	for range 3 { // another process may take a port first
		s.ports = freePorts(t)
		s.Endpoint = fmt.Sprintf("http://127.0.0.1:%d", s.ports[0])
		if err = s.start(); err == nil {
			return s
		}
	}
	t.Fatal(err)
	return nil
}

// freePorts avoids those that the system gives to clients, one of which could take a port while the server is stopped.
func freePorts(t testing.TB) (ports []int) {
	for tries := 0; len(ports) < len(portFlags); tries++ {
		port := 12000 + mathrand.IntN(18000)
		listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err == nil {
			defer listener.Close()
			ports = append(ports, port)
		} else if tries > 100 {
			t.Fatal(err)
		}
	}
	return ports
}

// Stop kills the server, and keeps its objects. A repeat is safe.
func (s *Server) Stop() {
	if s.input != nil {
		s.input.Close()
		<-s.exited
		s.input = nil
	}
}

// Restart stops the server if it runs, and returns when it serves its objects again at the same endpoint.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	testkit.Check(s.t, s.start())
}

func (s *Server) start() error {
	args := []string{
		"-c", supervise, "sh", s.program, "-logtostderr", "server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=4096",
		"-volume.max=64", "-volume.minFreeSpace=0", "-filer.localSocket=" + filepath.Join(s.dir, "filer.sock"),
		"-s3", "-s3.config=" + filepath.Join(s.dir, "s3.json"), "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(s.dir, "s3.sock"),
	}
	for i, flag := range portFlags {
		args = append(args, fmt.Sprintf("-%s=%d", flag, s.ports[i]))
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("sh", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "TMPDIR=" + s.dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.input, s.exited = input, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it is always killed
	}()
	if err := s.awaitReady(); err != nil {
		s.Stop()
		printed, _ := os.ReadFile(log.Name())
		return fmt.Errorf("SeaweedFS did not start: %w\n%s", err, printed[max(0, len(printed)-4000):])
	}
	return nil
}

func (s *Server) awaitReady() error {
	client := s.Client()
	for deadline := time.Now().Add(startTimeout); ; {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &s.Bucket}) // after a restart it exists
		// Large enough to need a volume.
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: &s.Bucket, Key: aws.String(probeKey), Body: strings.NewReader(strings.Repeat("x", 1<<20))})
		cancel()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Client has the server's keys, and does not retry.
func (s *Server) Client() *s3.Client {
	return s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: &s.Endpoint, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(s.AccessKeyID, s.SecretAccessKey, ""),
	})
}

// Keys lists the objects that the test has made.
func (s *Server) Keys() (keys []string) {
	s.t.Helper()
	for pages := s3.NewListObjectsV2Paginator(s.Client(), &s3.ListObjectsV2Input{Bucket: &s.Bucket}); pages.HasMorePages(); {
		page, err := pages.NextPage(context.Background())
		testkit.Check(s.t, err)
		for _, object := range page.Contents {
			if *object.Key != probeKey {
				keys = append(keys, *object.Key)
			}
		}
	}
	return keys
}
