"""Writes seeds for fuzz_remote into the folder that is given."""

import gzip
import struct
import sys
from pathlib import Path

SEEDS = [
    b"\0\0[default]\naws_access_key_id = a\n# b\naws_session_token=c\n[other]\nregion = d\n",
    b"\0\1[profile 'default']\nservices = x\ns3 =\n  addressing_style = path\n"
    b"[services x]\ns3 =\n  endpoint_url = http://h\n",
    b"\1\0https://user:pass@host:1/a b?X-Amz-Signature=1&v=2#c",
    b"\1\0's3://id:se/cret@bucket/key' and http://[::1]:2/?sig=1&se=2",
    b"\2\0" + struct.pack("<7Q", 2, 2, 0, 10, 3, 20, 5) + b"a\0b/c\0",
    b"\3\0<ListBucketResult><IsTruncated>true</IsTruncated><EncodingType>url</EncodingType>"
    b"<NextContinuationToken>t</NextContinuationToken><Contents><Key>a+%2B</Key><Size>1</Size>"
    b"<ETag>&quot;e&quot;</ETag></Contents><CommonPrefixes><Prefix>b/</Prefix></CommonPrefixes>"
    b"</ListBucketResult>",
    b"\3\0<?xml version='1.0'?><Error><Code>SlowDown</Code></Error>",
    b'\4\22HTTP/1.1 206 X\r\nETag: W/"e"\r\nContent-Range: bytes 2-5/9\r\n\r\n2345',
    b"\4\21HTTP/1.1 200 X\r\nContent-Length: 7\r\nLast-Modified: x\r\n\r\n012\n456",
    b"\4\41HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n012\n456",
    b"\4\21HTTP/1.1 200 X\r\nContent-Encoding: aws-chunked, gzip\r\nETag: e\r\n\r\n"
    + gzip.compress(b"0123456789" * 50, mtime=0) * 2,
    b"\1\0abfs://~0123456789abcdef@box@account.dfs.core.windows.net/name",
    b'\5\0{"kind": "storage#objects", "nextPageToken": "t", "prefixes": ["b/"], "items": [{"name": '
    b'"a\\u00e9", "size": "1", "generation": "7", "metadata": {"name": "x"}}]}',
    b"\6\0<EnumerationResults><Blobs><Blob><Name Encoded='true'>a%2B</Name><Properties><Etag>0x1"
    b"</Etag><Content-Length>0</Content-Length><ResourceType>directory</ResourceType></Properties>"
    b"<Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob><BlobPrefix><Name>b/</Name>"
    b"</BlobPrefix></Blobs><NextMarker>m</NextMarker></EnumerationResults>",
    b"\7\0DefaultEndpointsProtocol=http;AccountName=a;AccountKey=YQ==;EndpointSuffix=s\0az://c/x",
    b"\7\0BlobEndpoint=http://h/a;SharedAccessSignature=sv=1&sig=2\0abfs://c@a.dfs.core.windows.net/",
]

for number, seed in enumerate(SEEDS):
    (Path(sys.argv[1]) / str(number)).write_bytes(seed)
