package bucket

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Check writes, reads and deletes a small object, as gateways and workers will. An error says what to correct.
func (b *Bucket) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := b.client.Options().Credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("there are no credentials for bucket %s: %w\n"+
			"Set SANDPIT_BUCKET_ACCESS_KEY_ID and SANDPIT_BUCKET_SECRET_ACCESS_KEY, or give the gateway an AWS role", b.name, err)
	}
	// Some servers would make a bucket for a PUT.
	if _, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name}); err != nil {
		return b.withAdvice(statusOf(err), err)
	}
	return b.probe(ctx)
}

func (b *Bucket) withAdvice(status int, err error) error {
	advice := "Check --bucket-endpoint and --bucket-region, and that the server is up"
	switch status {
	case http.StatusNotFound:
		advice = "Create the bucket, or correct its name in --bucket"
	case http.StatusUnauthorized, http.StatusForbidden:
		advice = "Check SANDPIT_BUCKET_ACCESS_KEY_ID and SANDPIT_BUCKET_SECRET_ACCESS_KEY, and this machine's clock. " +
			"The key needs s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject"
	case http.StatusMovedPermanently, http.StatusBadRequest:
		advice = "Check that --bucket-region is the bucket's, and that --bucket-endpoint is an S3 server's"
	}
	return fmt.Errorf("using bucket %s: %w\n%s", b.name, err, advice)
}

// probe finds what the server enforces of a presigned PUT. It must refuse the wrong bytes or a second write, or else a
// worker could replace a chunk after it was checked.
func (b *Bucket) probe(ctx context.Context) (err error) {
	const right, wrong = "right", "wrong"
	sum := sha256.Sum256([]byte(right))
	object := Object{Key: "check-" + rand.Text(), Bytes: int64(len(right)), SHA256: sum[:]}
	put, err := b.PresignPut(ctx, object)
	if err != nil {
		return err
	}
	defer func() {
		if deleteErr := b.Delete(ctx, object.Key); err == nil && deleteErr != nil {
			err = b.withAdvice(http.StatusForbidden, errors.Unwrap(deleteErr))
		}
	}()
	first, err := b.send(ctx, put, wrong)
	if err != nil {
		return b.withAdvice(0, err)
	}
	second, err := b.send(ctx, put, right)
	if err != nil {
		return b.withAdvice(0, err)
	}
	checksSHA256 := first == http.StatusBadRequest && second == http.StatusOK
	writesOnce := first == http.StatusOK && second == http.StatusPreconditionFailed
	switch {
	case first == http.StatusOK && second == http.StatusOK:
		return fmt.Errorf("the server of bucket %s honours neither x-amz-checksum-sha256 nor If-None-Match, "+
			"so one worker could spoil what others use\nUpgrade the server, or use another", b.name)
	case !checksSHA256 && !writesOnce:
		return b.withAdvice(second, fmt.Errorf("two trial uploads got statuses %d and %d", first, second))
	}
	if _, err := b.matches(ctx, object); err != nil {
		return b.withAdvice(statusOf(err), errors.Unwrap(err))
	}
	b.checksSHA256.Store(&checksSHA256)
	return nil
}

func (b *Bucket) send(ctx context.Context, put Request, body string) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, put.URL, strings.NewReader(body))
	if err != nil {
		return 0, errors.New("a presigned URL is not valid")
	}
	for name, value := range put.Header {
		request.Header.Set(name, value)
	}
	response, err := b.client.Options().HTTPClient.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
