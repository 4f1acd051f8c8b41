package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/catalog"
)

const reasonDenied = "Access to the S3 object was denied."

// Fetch writes a zip in S3 to path. CheckRoom may refuse each part of it.
func Fetch(ctx context.Context, region string, code catalog.CodeArtifact, path string, mayRead func(bucket string) bool, checkRoom func(bytes int64) error) error {
	bucket, key, _ := code.Location()
	if !mayRead(bucket) {
		return fmt.Errorf("%w The bucket %s is not named by --artifact-bucket", &catalog.Failure{Reason: reasonDenied, OfArtifact: true}, bucket)
	}
	zip, err := os.Create(path)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeoutCause(ctx, downloadTimeout, errSlowDownload)
	defer cancel()
	err = download(limited, region, bucket, key, checkedWriter{zip, checkRoom})
	if err != nil && limited.Err() != nil {
		err = context.Cause(limited)
	}
	return cmp.Or(err, zip.Close())
}

// WriteZip is Fetch for a zip that a gateway sends.
func WriteZip(path string, from io.Reader, checkRoom func(bytes int64) error) error {
	zip, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(checkedWriter{zip, checkRoom}, from)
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
