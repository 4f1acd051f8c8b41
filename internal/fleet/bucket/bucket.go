// Package bucket is a gateway's access to the S3 bucket, and makes the presigned requests by which workers use it.
package bucket

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"

	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// URLLifetime is how long a presigned request works, unless temporary credentials expire sooner.
	URLLifetime = time.Hour
	// MaxDeletes is how many keys one Delete takes.
	MaxDeletes = 1000

	defaultRegion = "us-east-1"
	// callTimeout is for a call that moves no object, and bulkTimeout for one that reads a chunk or deletes many.
	callTimeout, bulkTimeout = 10 * time.Second, time.Minute
)

type Options struct {
	// URL is s3://NAME or s3://NAME/PREFIX.
	URL string
	// Endpoint is empty for AWS. Workers must reach it under the same name.
	Endpoint string
	// Region, AccessKeyID and SecretAccessKey, if empty, come from the SDK's usual sources.
	Region, AccessKeyID, SecretAccessKey string
}

// Bucket is safe for concurrent use. Its keys are relative to the prefix, and its failures are [fault.Unavailable].
type Bucket struct {
	client       *s3.Client
	presigner    *s3.PresignClient
	name, prefix string
	// checksSHA256 is nil until a probe has found whether the server refuses a PUT with the wrong bytes.
	checksSHA256 atomic.Pointer[bool]
}

// Open does not contact the bucket.
func Open(ctx context.Context, options Options) (*Bucket, error) {
	rest, isS3 := strings.CutPrefix(options.URL, "s3://")
	name, prefix, _ := strings.Cut(rest, "/")
	if !isS3 || name == "" || strings.ContainsAny(rest, "?#@:") {
		return nil, errors.New("--bucket must be s3://NAME or s3://NAME/PREFIX")
	}
	if u, err := url.Parse(options.Endpoint); options.Endpoint != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https") {
		return nil, errors.New("--bucket-endpoint must be a URL such as https://s3.example.com, with no user or password")
	}
	if (options.AccessKeyID == "") != (options.SecretAccessKey == "") {
		return nil, errors.New("set both of SANDPIT_BUCKET_ACCESS_KEY_ID and SANDPIT_BUCKET_SECRET_ACCESS_KEY, or neither")
	}
	load := []func(*config.LoadOptions) error{
		config.WithRegion(options.Region), config.WithLogger(logging.Nop{}),
		// Temporary credentials are renewed early, since a presigned request dies with them.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 10 * time.Minute }),
	}
	if options.AccessKeyID != "" {
		load = append(load, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(options.AccessKeyID, options.SecretAccessKey, "")))
	}
	loaded, err := config.LoadDefaultConfig(ctx, load...)
	if err != nil {
		return nil, fmt.Errorf("reading the AWS configuration for the bucket: %w", err)
	}
	client := s3.NewFromConfig(loaded, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, defaultRegion)
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) { o.MaxBackoff, o.RateLimiter = 500*time.Millisecond, ratelimit.None })
		if options.Endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &options.Endpoint, true
		}
	})
	presigner := s3.NewPresignClient(client, s3.WithPresignExpires(URLLifetime), func(o *s3.PresignOptions) {
		// Servers that are not AWS's look for a checksum only among the headers.
		o.Presigner = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableHeaderHoisting, o.DisableURIPathEscaping = true, true })
	})
	return &Bucket{client: client, presigner: presigner, name: name, prefix: strings.Trim(prefix, "/")}, nil
}

func (b *Bucket) key(key string) *string { return aws.String(path.Join(b.prefix, key)) }

func unavailable(err error) error {
	return fault.Unavailable.Because(err, "The bucket is unavailable. Try again when it is back.")
}

// Object is what a key should hold.
type Object struct {
	Key    string
	Bytes  int64
	SHA256 []byte
}

// Request is presigned, and so a secret. It must be sent with its headers.
type Request struct {
	URL    string
	Header map[string]string
}

// PresignPut returns a request that can create that object once, with those bytes. Not every server holds it to the
// SHA-256, so trust the object only after Has.
func (b *Bucket) PresignPut(ctx context.Context, object Object) (Request, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout) // credentials may have to be renewed
	defer cancel()
	return presigned(b.presigner.PresignPutObject(ctx, &s3.PutObjectInput{
		Bucket: &b.name, Key: b.key(object.Key), IfNoneMatch: aws.String("*"),
		ContentLength: &object.Bytes, ChecksumSHA256: aws.String(base64.StdEncoding.EncodeToString(object.SHA256)),
	}))
}

// PresignGet returns a request that reads an object.
func (b *Bucket) PresignGet(ctx context.Context, key string) (Request, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return presigned(b.presigner.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(key)}))
}

func presigned(signed *v4.PresignedHTTPRequest, err error) (Request, error) {
	if err != nil {
		return Request{}, fault.Unavailable.Because(err, "The gateway has no credentials for the bucket.")
	}
	request := Request{URL: signed.URL, Header: map[string]string{}}
	for name, values := range signed.SignedHeader {
		if name := http.CanonicalHeaderKey(name); name != "Host" && name != "Content-Length" { // a client sets these itself
			request.Header[name] = values[0]
		}
	}
	return request, nil
}

// Has reports whether an object from PresignPut is there, with the right bytes. It reads them unless the server has checked.
func (b *Bucket) Has(ctx context.Context, object Object) (bool, error) {
	if b.checksSHA256.Load() == nil {
		if err := b.Check(ctx); err != nil {
			return false, unavailable(err)
		}
	}
	headCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	head, err := b.client.HeadObject(headCtx, &s3.HeadObjectInput{Bucket: &b.name, Key: b.key(object.Key)})
	switch {
	case statusOf(err) == http.StatusNotFound:
		return false, nil
	case err != nil:
		return false, unavailable(err)
	case aws.ToInt64(head.ContentLength) != object.Bytes:
		return false, nil
	case *b.checksSHA256.Load():
		return true, nil
	}
	return b.matches(ctx, object)
}

func (b *Bucket) matches(ctx context.Context, object Object) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	got, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(object.Key)})
	if err != nil {
		return false, unavailable(err)
	}
	defer got.Body.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(got.Body, object.Bytes+1)); err != nil {
		return false, unavailable(err)
	}
	return string(hash.Sum(nil)) == string(object.SHA256), nil
}

// Delete succeeds if none of the objects is left, whether or not they were there.
func (b *Bucket) Delete(ctx context.Context, keys ...string) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	request := &types.Delete{Quiet: aws.Bool(true)}
	for _, key := range keys {
		request.Objects = append(request.Objects, types.ObjectIdentifier{Key: b.key(key)})
	}
	result, err := b.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &b.name, Delete: request})
	if err != nil {
		return unavailable(err)
	}
	for _, failure := range result.Errors {
		if code := aws.ToString(failure.Code); code != "NoSuchKey" {
			return unavailable(fmt.Errorf("deleting %s: %s", aws.ToString(failure.Key), code))
		}
	}
	return nil
}

// statusOf is zero unless the server answered.
func statusOf(err error) int {
	if answer, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return answer.HTTPStatusCode()
	}
	return 0
}
