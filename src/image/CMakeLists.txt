pumice_layer(image USES plan tokens models PACKAGES libpng libjpeg libwebp libwebpmux libwebpdemux libexif zlib)
