"""The version of this release. Raising it makes ``extract`` try earlier failures again."""

VERSION = "0.3.0"
