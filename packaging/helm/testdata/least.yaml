database: {url: "postgres://sandpit:swordfish@db/sandpit"}
bucket: {url: "s3://snapshots", accessKeyId: swordfish, secretAccessKey: swordfish}
