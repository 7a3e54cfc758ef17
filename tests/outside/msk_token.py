"""Prints the token that AWS's signer makes for MSK at a fixed time, from the credentials in the environment."""

import argparse
import os
from datetime import UTC, datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--region", required=True)
    parser.add_argument("--time", required=True, type=int)
    options = parser.parse_args()
    # Without these the signer would look for credentials elsewhere, and some of those places are on the network.
    if not (os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY")):
        parser.error("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("AWS_PROFILE", None)
    with patch("botocore.auth.get_current_datetime", return_value=datetime.fromtimestamp(options.time, UTC)):
        token, _expiry = MSKAuthTokenProvider.generate_auth_token(options.region)
    print(token)


if __name__ == "__main__":
    main()
