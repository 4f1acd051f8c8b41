package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
)

const reasonDenied = "Access to the S3 object was denied."

// Only so many builds run at once, and an image cannot be changed during one, so none may last for ever.
const (
	downloadLimit = 10 * time.Minute
	// buildLimit leaves an hour beyond the longest ready and validate hooks.
	buildLimit = 3 * time.Hour
)

var (
	errSlowDownload = &catalog.Failure{Reason: "The S3 object could not be downloaded within 10 minutes.", OfArtifact: true}
	errNoRoom       = &catalog.Failure{Reason: "The server's disk has too little room for the code artifact.", OfArtifact: true}
	errSlowBuild    = &catalog.Failure{Reason: "The build did not finish within 3 hours."}
)

// zipBuilder implements [catalog.Builder]: it builds the images that the API is asked for, from zips in S3 or uploaded.
type zipBuilder struct{ *Node }

func (b zipBuilder) Build(ctx context.Context, image engine.Image, config catalog.Config, spec buildspec.Spec, dir string) (*catalog.Product, *catalog.Sizes, error) {
	// An image's own logging is that of its builds alone. An uploaded sandbox's is
	// that of its MicroVMs, since the deploy shows the build.
	uploaded := config.CodeArtifact.IsUpload()
	if uploaded || !config.Logging.IsDisabled() {
		image.LogSource = image.ARN
	}
	b.options.Reporter.Notice(fmt.Sprintf("Building version %s of %s from %s", image.Version, image.Name, config.CodeArtifact.URI))
	limited, cancel := context.WithTimeoutCause(ctx, buildLimit, errSlowBuild)
	defer cancel()
	product, err := b.build(limited, image, config.CodeArtifact, spec, dir)
	if err != nil && errors.Is(context.Cause(limited), errSlowBuild) {
		err = errSlowBuild
		b.keepNotice(image.LogSource, "", err.Error())
	}
	if err != nil && ctx.Err() == nil {
		b.options.Reporter.Warning(fmt.Sprintf("version %s of %s failed to build: %v", image.Version, image.Name, err))
	}

	sizes := SizesOf(dir)
	if startup, ok := errors.AsType[*engine.StartupError](err); ok {
		return nil, &sizes, &catalog.Failure{Reason: startup.Reason}
	}
	if _, ok := errors.AsType[DockerfileError](err); ok {
		return nil, nil, &catalog.Failure{Reason: "The container image build failed."}
	}
	if err != nil {
		return nil, nil, err
	}
	if product.Image.LogSource = image.ARN; uploaded && config.Logging.IsDisabled() {
		product.Image.LogSource = ""
	}
	return &product, &sizes, nil
}

func (b zipBuilder) build(ctx context.Context, image engine.Image, code catalog.CodeArtifact, spec buildspec.Spec, dir string) (catalog.Product, error) {
	scratch, err := os.MkdirTemp(b.Session.Dir, "artifact-")
	if err != nil {
		return catalog.Product{}, err
	}
	defer os.RemoveAll(scratch)
	files, err := b.unpack(ctx, image.Region, code, dir, scratch)
	if invalid, ok := errors.AsType[*unzip.InvalidError](err); ok {
		err = &catalog.Failure{Reason: invalid.Reason, OfArtifact: true}
	} else if errors.Is(err, engine.ErrCapacity) || errors.Is(err, syscall.ENOSPC) {
		err = errNoRoom
	}
	if err != nil {
		b.keepNotice(image.LogSource, "", cmp.Or(context.Cause(ctx), err).Error())
		return catalog.Product{}, err
	}
	return b.Make(ctx, image, files, spec, dir, false)
}

func (b zipBuilder) fetch(ctx context.Context, region string, code catalog.CodeArtifact, path string) error {
	bucket, key, _ := code.Location()
	if !b.options.MayRead(bucket) {
		return fmt.Errorf("%w The bucket %s is not named by --artifact-bucket", &catalog.Failure{Reason: reasonDenied, OfArtifact: true}, bucket)
	}
	zip, err := os.Create(path)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeoutCause(ctx, downloadLimit, errSlowDownload)
	defer cancel()
	if err = download(limited, region, bucket, key, checkedWriter{zip, b.Engine.CheckDiskRoom}); err != nil && limited.Err() != nil {
		err = context.Cause(limited)
	}
	return cmp.Or(err, zip.Close())
}

// checkedWriter refuses what the disk has no room for.
type checkedWriter struct {
	io.Writer
	checkRoom func(bytes int64) error
}

func (w checkedWriter) Write(p []byte) (int, error) {
	if err := w.checkRoom(int64(len(p))); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}

func (b zipBuilder) unpack(ctx context.Context, region string, code catalog.CodeArtifact, dir, scratch string) (*artifact.Files, error) {
	path := filepath.Join(dir, catalog.UploadFile)
	defer os.Remove(path)
	if !code.IsUpload() {
		if err := b.fetch(ctx, region, code, path); err != nil {
			return nil, err
		}
	}
	zip, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer zip.Close()
	size, err := zip.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(scratch, "files")
	if err := os.Mkdir(root, 0o755); err != nil {
		return nil, err
	}
	if err := unzip.Unpack(ctx, zip, size, root, b.Engine.CheckDiskRoom); err != nil {
		return nil, err
	}
	files, err := artifact.ListContext(ctx, root)
	if err != nil {
		return nil, DockerfileError{err} // such as a bad .dockerignore
	}
	return files, nil
}

// download uses this process's own AWS settings, so AWS_ENDPOINT_URL_S3 can name a stand-in.
func download(ctx context.Context, region, bucket, key string, to io.Writer) error {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(region))
	if err != nil {
		return err
	}
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil // a stand-in has no host name for each bucket
		o.DisableLogOutputChecksumValidationSkipped = true
	})
	object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: &key})
	if err != nil {
		return fmt.Errorf("%w (%w)", &catalog.Failure{Reason: downloadReason(err), OfArtifact: true}, err)
	}
	defer object.Body.Close()
	if object.ContentLength != nil && *object.ContentLength > unzip.MaxZipBytes {
		return unzip.ErrTooLarge
	}
	size, err := io.Copy(to, io.LimitReader(object.Body, unzip.MaxZipBytes+1))
	if size > unzip.MaxZipBytes {
		return unzip.ErrTooLarge
	}
	return err
}

func downloadReason(err error) string {
	code, status := "", 0
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		code = refusal.ErrorCode()
	}
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response != nil {
		status = response.HTTPStatusCode()
	}
	_, gaveUp := errors.AsType[*retry.MaxAttemptsError](err)
	switch {
	case code == "NoSuchBucket":
		return "The S3 bucket does not exist."
	case status == http.StatusNotFound:
		return "The S3 object does not exist."
	case status == http.StatusMovedPermanently:
		return "The S3 bucket is not in the image's region."
	case gaveUp:
		return "S3 could not be reached."
	default:
		return reasonDenied
	}
}
