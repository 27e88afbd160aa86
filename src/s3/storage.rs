//! The headers that say how an object is to be kept: its encryption and its storage class.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::error::{S3Result, s3_error};
use super::head::Head;
use super::reply::{Response, set};
use crate::model::{Cipher, Code, Encryption, Metadata, STANDARD_CLASS, STORAGE_CLASS};

const CLASSES: [&str; 9] = [
    STANDARD_CLASS,
    "STANDARD_IA",
    "ONEZONE_IA",
    "INTELLIGENT_TIERING",
    "REDUCED_REDUNDANCY",
    "GLACIER_IR",
    "GLACIER",
    "DEEP_ARCHIVE",
    "EXPRESS_ONEZONE",
];
/// KMS's limit on a key's id.
const KEY_BYTES: usize = 2048;
const CONTEXT_BYTES: usize = 8 << 10;

/// Makes `metadata` name what the request asks for. As at AWS, a copy inherits neither from its source.
pub fn apply(head: &Head, metadata: &mut Metadata) -> S3Result<()> {
    let encryption = encryption(head).map_err(|malformed| malformed.logged_as(Code::EncryptionRefused))?;
    Encryption::set(encryption.as_ref(), metadata);
    metadata.remove(STORAGE_CLASS);
    match head.header(STORAGE_CLASS) {
        None | Some(STANDARD_CLASS) => {}
        Some(class) if CLASSES.contains(&class) => _ = metadata.insert(STORAGE_CLASS.to_owned(), class.to_owned()),
        Some(other) => {
            return Err(s3_error!(
                InvalidStorageClass,
                "{other:?} is no storage class; name none, or one that the backing store has, such as {STANDARD_CLASS}"
            ));
        }
    }
    Ok(())
}

pub fn is_asked_for(head: &Head) -> bool {
    [STORAGE_CLASS, Encryption::CIPHER].into_iter().any(|name| head.header(name).is_some())
}

fn encryption(head: &Head) -> S3Result<Option<Encryption>> {
    let [cipher, key, context, bucket_key] = Encryption::HEADERS.map(|name| head.header(name));
    let unknown = |name| {
        s3_error!(
            InvalidArgument,
            "{name:?} is no encryption; name none, or one that the backing store has, such as AES256"
        )
    };
    let cipher = cipher.map(|name| Cipher::named(name).ok_or_else(|| unknown(name))).transpose()?;
    let bucket_key = bucket_key.map(|value| value.to_ascii_lowercase().parse::<bool>()).transpose();
    let bucket_key =
        bucket_key.map_err(|_| s3_error!(InvalidArgument, "{} is true or false", Encryption::BUCKET_KEY))?;
    if cipher < Some(Cipher::Kms) {
        if key.or(context).is_some() {
            return Err(s3_error!(InvalidArgument, "a KMS key or context needs {}: aws:kms", Encryption::CIPHER));
        }
        return Ok(cipher.map(Encryption::new));
    }
    if key.is_some_and(|key| key.len() > KEY_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(s3_error!(InvalidArgument, "{} must be a key's id, alias or ARN", Encryption::KEY));
    }
    let is_context = |text: &str| {
        let json = BASE64_STANDARD.decode(text).unwrap_or_default();
        text.len() <= CONTEXT_BYTES && serde_json::from_slice::<Metadata>(&json).is_ok()
    };
    if context.is_some_and(|context| !is_context(context)) {
        let name = Encryption::CONTEXT;
        return Err(s3_error!(InvalidArgument, "{name} must be a JSON object of strings in base64, of up to 8 KiB"));
    }
    let (key, context) = (key.map(str::to_owned), context.map(str::to_owned));
    Ok(cipher.map(|cipher| Encryption { cipher, key, context, bucket_key }))
}

/// Tells a writer how its bytes are encrypted.
pub fn confirm(mut response: Response, metadata: &Metadata) -> Response {
    for (name, value) in Encryption::of(metadata).iter().flat_map(Encryption::headers) {
        set(&mut response, name, value);
    }
    response
}
